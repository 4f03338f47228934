"""Connects the driver to a cluster, and makes sure that the cluster can do the work."""

import logging
import threading
import time
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from coordinator.errors import RunError
from sparsefleet.cluster.driver import ENVIRONMENT
from sparsefleet.software import Software

_JOIN_SECONDS = 20
_PROBE_SECONDS = 120
_RELEASE_SECONDS = 5
REPLACEMENT_SECONDS = 120  # for a new node, once a cluster has lost its last CPU


def join(address: str, wanted: Software, held_before: int = 0) -> int:
    """Returns the number of free CPUs. Those `held_before`, by a driver just ended, return slowly."""
    _connect(address)
    started = time.monotonic()
    while (free := int(ray.available_resources().get("CPU", 0))) < max(min(held_before, cpus()), 1):
        waited = time.monotonic() - started
        if free and waited > _RELEASE_SECONDS:
            break
        if waited > (REPLACEMENT_SECONDS if held_before else _RELEASE_SECONDS):
            raise RunError(f"the Ray cluster at {address} has no free CPU, of {cpus()} in all")
        time.sleep(0.2)
    _probe_nodes(wanted)
    return free


def cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def fetch(reference: Any) -> Any:
    """As `ray.get`, but a node's own error arrives as itself."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, RunError | OSError):
            raise error.cause from None
        raise


def _connect(address: str) -> None:
    def refuse(why: str) -> None:
        raise RunError(f"cannot join the Ray cluster at {address}: {why}")

    # Ray would wait for minutes, on a port that is not a head's or on a machine that is not a node.
    silent = (
        f"no answer in {_JOIN_SECONDS} s. That must be the head's port, and this machine one of its nodes, "
        "as after `ray start --address HOST:PORT --num-cpus 0`"
    )
    timer = threading.Timer(_JOIN_SECONDS, refuse, [silent])
    timer.start()
    try:
        ray.init(
            address,
            runtime_env={"env_vars": ENVIRONMENT},
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    except (ConnectionError, RayError, RuntimeError, ValueError) as error:
        refuse(" ".join(str(error.__cause__ or error).split()))
    finally:
        timer.cancel()


def _probe_nodes(wanted: Software) -> None:
    # A nested function travels as code, so it also runs where sparsefleet is missing.
    def probe(node: str) -> str | None:
        try:
            from sparsefleet.software import require

            require(wanted, node)
        except ImportError as error:
            return f"Ray node {node} lacks sparsefleet, or has another version: {error}"
        except Exception as error:
            return str(error)
        return None

    task = ray.remote(num_cpus=0)(probe)
    probes = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            node["NodeManagerAddress"]
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    for answer in ray.wait(probes, num_returns=len(probes), timeout=_PROBE_SECONDS)[0]:
        try:
            problem = ray.get(answer)
        except RayError:  # a node that has just died is no reason to stop
            continue
        if problem:
            raise RunError(problem)
