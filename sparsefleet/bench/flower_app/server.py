# mypy: disable-error-code="import-not-found,untyped-decorator,misc"
"""Flower's own FedAvg, with devices weighed equally and one evaluation after the last round."""

import json
import math
import time
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, Context, Message
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from . import task

app = ServerApp()


class _Counted(FedAvg):
    """FedAvg goes on without a client that failed, which would be less work."""

    def __init__(self, devices: int, cohort: int, evaluated_round: int | None) -> None:
        super().__init__(
            fraction_train=cohort / devices,
            min_train_nodes=cohort,
            min_evaluate_nodes=devices,
            min_available_nodes=devices,
            weighted_by_key="weight",
        )
        self._evaluated_round = evaluated_round
        self.training_seconds, self.bytes_up = 0.0, 0

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Any:
        replies = _all_of(replies, self.min_train_nodes)
        for reply in replies:
            self.training_seconds += reply.content["metrics"]["seconds"]
            self.bytes_up += sum(4 * math.prod(array.shape) for array in reply.content["arrays"].values())
        return super().aggregate_train(server_round, replies)

    def configure_evaluate(self, server_round: int, *others: Any) -> Any:
        return (
            super().configure_evaluate(server_round, *others) if server_round == self._evaluated_round else []
        )

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> Any:
        asked = self.min_evaluate_nodes if server_round == self._evaluated_round else 0
        return super().aggregate_evaluate(server_round, _all_of(replies, asked))


def _all_of(replies: Iterable[Message], count: int) -> list[Message]:
    replies = list(replies)
    if errors := [reply.error.reason for reply in replies if reply.has_error()]:
        raise RuntimeError(f"a client failed: {errors[0]}")
    if len(replies) != count:
        raise RuntimeError(f"{len(replies)} clients answered, not {count}")
    return replies


@app.main()
def main(grid: Grid, context: Context) -> None:
    config, ends = context.run_config, []
    net = task.paper_cnn(config["channels"], config["window"], config["classes"])
    for parameter in net.parameters():  # as on our side
        (nn.init.xavier_uniform_ if parameter.dim() > 1 else nn.init.zeros_)(parameter)
    strategy = _Counted(config["devices"], config["cohort"], config["rounds"] if config["trains"] else None)
    result = strategy.start(
        grid,
        ArrayRecord(net.state_dict()),
        config["rounds"],
        evaluate_fn=lambda number, arrays: ends.append(time.perf_counter()),
    )
    figures = {
        "round_seconds": [end - start for start, end in pairwise(ends)],
        "training_seconds": [strategy.training_seconds],
        "bytes": [2 * strategy.bytes_up],  # each reply answers a message with as many values
        "accuracy": [metrics["accuracy"] for metrics in result.evaluate_metrics_clientapp.values()],
    }
    Path(config["result"]).write_text(json.dumps(figures))
