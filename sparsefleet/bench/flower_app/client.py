# mypy: disable-error-code="import-not-found,untyped-decorator,misc"
"""A client that trains, laid out like Flower's PyTorch quickstart."""

import time

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

from . import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    config, net, data = context.run_config, _net(message, context), _windows(context, "train")
    started = time.perf_counter()
    task.train(net, data, config["epochs"], config["batch"], config["rate"])
    metrics = MetricRecord({"weight": 1, "seconds": time.perf_counter() - started})
    return Message(
        RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics}), reply_to=message
    )


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    accuracy = task.accuracy(_net(message, context), _windows(context, "test"))
    return Message(
        RecordDict({"metrics": MetricRecord({"weight": 1, "accuracy": accuracy})}), reply_to=message
    )


def _net(message: Message, context: Context) -> nn.Module:
    net = task.paper_cnn(*(context.run_config[key] for key in ("channels", "window", "classes")))
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return net


def _windows(context: Context, part: str) -> task.Windows:
    return task.windows(context.run_config["data"], int(context.node_config["partition-id"]), part)
