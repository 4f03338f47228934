"""FedAvg on Flower's simulation runtime, plain or under SecAgg+. `launch.py` runs it in Flower's environment.

It is laid out like Flower's own secure aggregation example: a NumPyClient behind `secaggplus_mod`, and a
DefaultWorkflow whose fit step is SecAggPlusWorkflow. Flower's defaults stand wherever it has them.
"""

import argparse
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import task
import torch
from flwr.app import ArrayRecord, Context, Message
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.default_workflows import default_fit_workflow
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation

BATCH, RATE = 32, 1e-3


def get_weights(net: torch.nn.Module) -> list[Any]:
    return [tensor.numpy() for tensor in net.state_dict().values()]


def set_weights(net: torch.nn.Module, weights: list[Any]) -> None:
    net.load_state_dict(dict(zip(net.state_dict(), map(torch.tensor, weights), strict=True)))


class Board(NumPyClient):
    def __init__(self, args: argparse.Namespace, partition: int) -> None:
        self._args, self._partition = args, partition

    def fit(self, parameters: Any, config: Any) -> Any:
        data = task.windows(self._args.data, self._partition, "train")
        net = task.paper_cnn(*self._args.shape)
        set_weights(net, parameters)
        task.train(net, data, self._args.epochs, BATCH, RATE)
        return get_weights(net), len(data[1]), {}


class CountingGrid:
    """Counts the contents of messages. Flower's headers and gRPC's are left out, in its favour."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.bytes = grid, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Message], **options: Any) -> list[Message]:
        sent = list(messages)
        self._count(sent)
        replies = list(self._grid.send_and_receive(sent, **options))
        self._count(replies)
        return replies

    def _count(self, messages: list[Message]) -> None:
        for message in messages:
            if message.has_error():
                raise RuntimeError(f"a client failed: {message.error.reason}")
            self.bytes += sum(map(_size, message.content.values()))


def _size(content: Any) -> int:
    """`count_bytes` of a ConfigRecord fails on an empty list, which SecAgg+ sends when nobody drops."""
    if isinstance(content, ArrayRecord):
        return content.count_bytes()
    if isinstance(content, Mapping):
        return sum(len(key) + _size(value) for key, value in content.items())
    if isinstance(content, list):
        return sum(map(_size, content))
    return len(content) if isinstance(content, bytes | str) else 8


def server_app(args: argparse.Namespace) -> ServerApp:
    app, net, rounds = ServerApp(), task.paper_cnn(*args.shape), []
    fit = SecAggPlusWorkflow(args.shares, args.threshold) if args.shares else default_fit_workflow

    def measured_fit(grid: Any, context: Context) -> None:
        counting, started = CountingGrid(grid), time.perf_counter()
        fit(counting, context)
        rounds.append({"seconds": time.perf_counter() - started, "bytes": counting.bytes})

    def check(number: int, weights: Any, config: Any) -> None:
        """Outside the timed part: the accuracy on one device's windows shows that the rounds did train."""
        set_weights(net, weights)
        if rounds:
            rounds[-1]["accuracy"] = task.accuracy(net, task.windows(args.data, 0, "train"))

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        strategy = FedAvg(
            fraction_fit=args.cohort / args.devices,
            min_fit_clients=args.cohort,
            min_available_clients=args.devices,
            fraction_evaluate=0,
            evaluate_fn=check,
            initial_parameters=ndarrays_to_parameters(get_weights(net)),
        )
        legacy = LegacyContext(context, ServerConfig(num_rounds=args.rounds), strategy)
        DefaultWorkflow(fit_workflow=measured_fit)(grid, legacy)
        Path(args.data, "rounds.json").write_text(json.dumps(rounds))

    return app


def client_app(args: argparse.Namespace) -> ClientApp:
    def client(context: Context) -> Client:
        return Board(args, int(context.node_config["partition-id"])).to_client()

    return ClientApp(client_fn=client, mods=[secaggplus_mod] if args.shares else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with 0.npz, 1.npz, ...; rounds.json is written there")
    parser.add_argument(
        "--shape", type=int, nargs=3, metavar=("CHANNELS", "WINDOW", "CLASSES"), required=True
    )
    for option in ("devices", "cohort", "rounds", "epochs", "cores", "shares", "threshold"):
        parser.add_argument(f"--{option}", type=int, required=True)
    args = parser.parse_args()
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": args.cores, "include_dashboard": False},
    }
    run_simulation(server_app(args), client_app(args), args.devices, backend_config=backend)


if __name__ == "__main__":
    main()
