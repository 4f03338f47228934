# mypy: disable-error-code="import-not-found,untyped-decorator,misc"
"""A client that sends the model back untouched."""

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"weight": 1, "seconds": 0.0})}
    return Message(RecordDict(content), reply_to=message)
