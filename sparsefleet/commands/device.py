"""`device`: the program on a board."""

import argparse
import contextlib
import logging
import math
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sparsefleet.commands.connection import add_device_options, device_connection
from sparsefleet.commands.options import Commands, whole_number
from sparsefleet.errors import UsageError

if TYPE_CHECKING:
    from edge_client.live.service import LiveSettings
    from wire.address import Address

log = logging.getLogger("sparsefleet.device")

_PATIENCE = 10
_STDIN = ("-", "stdin")


def register(commands: Commands) -> None:
    about = "serve runs from this board's data, and classify a live stream"
    parser = commands.add_parser("device", help=about, description=about)
    add_device_options(parser)
    add = parser.add_argument
    add("--data", help="a shard, or data in which a subject is called NAME; without it, it only classifies")
    add("--library", type=Path, metavar="DIR", help="a folder of data sets, each a shard or a folder")
    add("--state", required=True, type=Path, metavar="DIR", help="where personal models are kept")
    add("--threads", type=whole_number(1, 256), default=1, metavar="N", help="for training (1)")
    add(
        "--memory",
        type=whole_number(1, 10**7),
        metavar="MB",
        help="the most to spend on data and models (80%% of what is free)",
    )
    add("--once", action="store_true", help="exit after one run")
    add(
        "--patience",
        type=whole_number(1, 10**9),
        metavar="SECONDS",
        help="how long to try the first connection (10, or no limit with --bundle); --live never gives up",
    )
    add(
        "--keep-alive",
        type=whole_number(5, 65535),
        metavar="SECONDS",
        help="between pings of an idle connection (60)",
    )

    group = parser.add_argument_group("live inference")
    group.add_argument(
        "--live",
        nargs="?",
        const="-",
        metavar="-|URL",
        help="classify the lines on standard input, or on mqtt://127.0.0.1:PORT/TOPIC",
    )
    group.add_argument("--publish", metavar="URL", help="also send predictions to mqtt[s]://HOST:PORT/TOPIC")
    group.add_argument(
        "--share-predictions", action="store_true", help="show some of them on the fleet's dashboard"
    )
    add_share_samples_option(group)
    parser.set_defaults(run=_run)


def add_share_samples_option(group: "argparse._ArgumentGroup") -> None:
    group.add_argument(
        "--share-samples",
        action="store_true",
        help="allow raw samples on the fleet's broker, or on one that is not on this machine",
    )


def log_to_stderr() -> None:
    """For a command whose standard output another program reads."""
    logging.getLogger("sparsefleet").handlers = [logging.StreamHandler(sys.stderr)]


def _run(args: argparse.Namespace) -> None:
    if args.share_predictions and not (args.live and args.bundle):
        raise UsageError("--share-predictions needs --live and --bundle; without a fleet, use --publish")
    if not (args.data or args.library) and not (args.bundle or args.broker or args.id or args.login):
        _only_classify(args)
    elif not (args.data or args.library):
        raise UsageError("to serve runs, give --data or --library; to only classify, give just --state")
    elif args.publish and not args.live:
        raise UsageError("--publish sends the predictions of a live stream: give --live too")
    else:
        _serve(args)


def _live_settings(args: argparse.Namespace, fleet: "Address | None") -> "LiveSettings":
    from edge_client.live.endpoints import parse_endpoint, parse_sample_endpoint
    from edge_client.live.service import LiveSettings

    settings = LiveSettings(str(args.state.resolve()), serves_runs=fleet is not None)
    settings.share = args.share_predictions
    if args.live not in (None, *_STDIN):
        settings.samples = parse_sample_endpoint(
            args.live, fleet, share_samples=args.share_samples, insecure=args.insecure
        )
    elif sys.stdin is None:
        raise UsageError("standard input is closed: pipe the sensor's lines in, or give --live a topic")
    if args.publish:
        settings.publish = parse_endpoint(args.publish, fleet, insecure=args.insecure)
        if settings.publish == settings.samples:
            raise UsageError("--publish needs another topic than --live")
    return settings


def _only_classify(args: argparse.Namespace) -> None:
    import threading

    from edge_client.live.choice import choice_files
    from edge_client.live.service import classify_live
    from edge_client.state import StateFolder

    state = StateFolder(args.state)
    # A device that serves runs writes its choice as it starts, and may bring a model later.
    if not (state.model_files() or choice_files(state)[0].exists()):
        raise UsageError(
            f"{args.state} is not a device's state folder: give the --state of a device that has served "
            "a run, or RUN/devices/NAME of a simulation"
        )
    log_to_stderr()
    classify_live(_live_settings(args, None), threading.Event())


def _serve(args: argparse.Namespace) -> None:
    from edge_client.agent import Agent
    from edge_client.device import Device
    from edge_client.library import Library
    from edge_client.live.choice import settle
    from edge_client.live.judge import consider
    from edge_client.memory_limit import limit_memory
    from edge_client.secure.policy import NO_BUNDLE, Policy
    from edge_client.state import StateFolder
    from wire.mqtt import KEEP_ALIVE_SECONDS, MqttNetwork

    name, address, bundle = device_connection(args)
    key = bundle.key if bundle else None
    policy = Policy(bundle.credentials, bundle.secure_minimum) if bundle else NO_BUNDLE
    settings = _live_settings(args, address) if args.live else None
    library = Library(name, args.data, args.library)
    state = StateFolder(args.state)
    with contextlib.ExitStack() as stack:
        stack.enter_context(state.locked())
        if settings:
            log_to_stderr()
        if settings or key:
            log.info("waiting for the fleet's broker at %s", address)
        settle(state)
        live = None
        if settings:
            from sparsefleet.board import live_process  # a device that only trains joins sooner without it

            live = stack.enter_context(live_process(settings))
        limit_memory(args.memory)
        patience = math.inf if settings else args.patience or (math.inf if key else _PATIENCE)
        network = MqttNetwork(address, patience, args.keep_alive or KEEP_ALIVE_SECONDS)
        stack.callback(network.close)
        device = Device(
            name, library.load, state, threads=args.threads, policy=policy, on_model=partial(consider, state)
        )
        agent = Agent(device, network, address.topics, key)
        if live:
            live.on_shared = agent.share
        network.start()
        stack.callback(agent.say_goodbye)
        while not (args.once and agent.runs_finished):
            network.work(1)
