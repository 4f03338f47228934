"""What a board lets out in the clear. This imports no cryptography, so that a plain run need not."""

from dataclasses import dataclass

from wire import tasks
from wire.errors import ProtocolError
from wire.messages import Choose, SecureWork, Work, is_open
from wire.secure.credentials import Credentials


@dataclass(frozen=True)
class Policy:
    """From the board's bundle."""

    credentials: Credentials | None = None
    minimum: int = 0  # 0: it also answers in the clear

    def check(self, work: Work) -> None:
        if isinstance(work, Choose) and not (isinstance(work.task, tasks.Losses) and work.models):
            raise ProtocolError("a choice is made by the losses of one or more models")
        if self.minimum and not (isinstance(work, SecureWork | Choose) or is_open(work.task)):
            raise ProtocolError(
                "this board's bundle requires secure aggregation: run with --set secure_aggregation=true"
            )


NO_BUNDLE = Policy()
