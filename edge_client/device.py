"""A device, as a function from requests to answers. It knows nothing of the transport."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edge_client import health
from edge_client.memory import RunMemory
from edge_client.memory_limit import TOO_LARGE
from edge_client.secure.policy import NO_BUNDLE, Policy
from edge_client.shelf import Shelf
from edge_client.state import StateFolder, Trained
from edge_client.work import Worker
from export.board.calibration import activation_ranges
from learn import seeds
from learn.board_learners import board_learner, release_engines
from learn.errors import LearnError
from learn.layout import Floats
from learn.learner import Learners
from learn.model import DIGEST_BYTES, Model
from replay.errors import DataError
from replay.origins import trained_origins
from replay.shard import Shard
from replay.splits import Split, split
from replay.task import Task
from wire import tasks
from wire.codec import Codec, decode_numbers
from wire.errors import ProtocolError
from wire.messages import (
    MAX_ORIGINS,
    Answer,
    Choose,
    Farewell,
    Joined,
    JoinedWithOrigins,
    Refusal,
    Request,
    Result,
    SecureWork,
    Welcome,
    Work,
)
from wire.secure.messages import Introduce, Introduced
from wire.vitals import MOST_TESTED, Vitals

if TYPE_CHECKING:
    from edge_client.secure.member import Member

log = logging.getLogger("sparsefleet.device")


@dataclass
class _Membership:
    session: int
    welcome: Welcome
    codec: Codec
    worker: Worker
    memory: RunMemory
    records: int
    secure: "Member | None" = None

    def secure_member(self) -> "Member":
        if self.secure is None:
            raise ProtocolError("this device has not been introduced for secure sums")
        return self.secure


class Device:
    """`load_data` is called once a run. `on_model` gets each new model's file and the run's windows."""

    def __init__(
        self,
        name: str,
        load_data: Callable[[Task, str | None], Shard],
        state: StateFolder,
        *,
        threads: int = 1,
        learners: Learners | None = None,
        simulated: bool = False,
        policy: Policy = NO_BUNDLE,
        on_model: Callable[[Path, Split], None] = lambda path, windows: None,
    ) -> None:
        self.name = name
        self._load_data, self._state, self._on_model = load_data, state, on_model
        self._learners = learners or partial(board_learner, threads=threads)
        self._simulated = simulated
        self._shelf, self._policy = Shelf(), policy
        self._membership: _Membership | None = None

    @property
    def is_in_a_run(self) -> bool:
        return self._membership is not None

    def answer(self, session: int, exchange: int, request: Request) -> Answer:
        try:
            if isinstance(request, Welcome):
                return self._join(session, request)
            membership = self._membership
            if membership is None or membership.session != session:
                raise ProtocolError("this device has not joined the run, or has joined another since")
            if isinstance(request, Farewell):
                log.info("left run %s", membership.memory.run)
                membership.memory.clear()
                self._membership = None
                return Result()
            with np.errstate(all="ignore"):  # what is not finite is refused with a clearer message
                if isinstance(request, Work):
                    return self._work(membership, exchange, request)
                if isinstance(request, Introduce):
                    return self._introduce(membership)
                return membership.secure_member().answer(request)
        except (DataError, LearnError, ProtocolError, OSError, msgspec.ValidationError) as error:
            return self.refuse(str(error))
        except MemoryError:
            return self.refuse(TOO_LARGE)

    def refuse(self, reason: str) -> Refusal:
        log.warning("refused a request: %s", reason)
        release_engines()  # one that ran out of memory would hold on to all of it
        return Refusal(reason[:1000])

    def _join(self, session: int, welcome: Welcome) -> Joined:
        task, earlier = msgspec.convert(welcome.task, Task), self._membership
        same_run = earlier is not None and earlier.memory.run == welcome.run
        if earlier and same_run:
            memory = earlier.memory
        else:
            memory = RunMemory(welcome.run, self._state.folder / "current", simulated=self._simulated)
        shard = memory.snapshot(lambda: self._load_data(task, welcome.dataset).for_task(task))
        windows = split(shard, task, welcome.split, welcome.seed, welcome.validation, welcome.shots)
        origins = trained_origins(shard, MAX_ORIGINS)

        def keep(model: Model) -> None:
            examples = windows.tuning.x if len(windows.tuning) else windows.test.x
            ranges = activation_ranges(model, examples)
            trained = Trained(model, task, ranges, welcome.run, welcome.split, welcome.seed, origins)
            self._on_model(self._state.keep(trained), windows)

        worker = Worker(windows, self._learners, keep, lambda run: self._state.trained_in(run).model)
        self._membership = _Membership(
            session, welcome, welcome.coding.codec(), worker, memory, len(windows.train)
        )
        train, test = len(windows.train), len(windows.test)
        log.info("joined run %s with %d training and %d test windows", welcome.run, train, test)
        board = health.board_name() if welcome.monitor else ""
        fields = train, test, _digest(windows), self._shelf.holdings(), memory.versions, board
        return JoinedWithOrigins(*fields, list(map(bytes.fromhex, origins))) if origins else Joined(*fields)

    def _introduce(self, membership: _Membership) -> Introduced:
        from edge_client.secure.member import Member  # a plain run does without cryptography
        from edge_client.secure.pledges import Pledges

        pledges = Pledges(self._state.folder, synced=not self._simulated)
        membership.secure = Member(self.name, membership.welcome, membership.records, self._policy, pledges)
        return Introduced(membership.secure.card)

    def _work(self, membership: _Membership, exchange: int, work: Work) -> Answer:
        self._policy.check(work)
        memory = membership.memory.accepted(work.version, work.round)
        random = seeds.generator(membership.welcome.seed, work.round, work.query, self.name)
        started, models = time.monotonic(), self._shelf.take(work, membership.codec)
        outcome = membership.worker.perform(work.task, models, memory, random)
        if outcome.memory:
            membership.memory.propose(exchange, outcome.memory)
        log.info("round %d: %s done", work.round, type(work.task).__name__)
        version, evaluations = exchange if outcome.memory else work.version, outcome.gradient_evaluations
        if isinstance(work, Choose):
            return Result(version, counts=[int(decode_numbers(outcome.numbers, len(models)).argmin())])
        if isinstance(work, SecureWork):
            member = membership.secure_member()
            member.hold(work, models, outcome, random)
            answer = member.deal(work.deal) if work.deal else Result()
            return msgspec.structs.replace(answer, version=version, gradient_evaluations=evaluations)
        vector = vitals = b""
        if outcome.vector is not None:
            vector = _encoded(outcome.vector, work.task, models[0], membership.codec)
        if membership.welcome.monitor and work.task.returns == "weights" and hasattr(work.task, "training"):
            milliseconds = round(1000 * (time.monotonic() - started))
            score = membership.worker.spot_check(models[0], MOST_TESTED)
            vitals = Vitals(milliseconds, health.peak_memory_mb(), health.celsius(), *score).pack()
        return Result(version, evaluations, vector, outcome.numbers, vitals, outcome.counts)


def _encoded(vector: Floats, task: tasks.DeviceTask, model: Model, codec: Codec) -> bytes:
    if task.returns == "weights" and not codec.exact:
        vector = vector - model.weights
    carrier = model.carrier(dense=task.returns == "dense gradient")
    return codec.encode_result(carrier.kept(vector), carrier.sizes(model.graph.layout))


def _digest(windows: Split) -> bytes:
    digest = hashlib.sha256()
    for array in (windows.train.x, windows.train.y, windows.test.x, windows.test.y):
        digest.update(array.ravel().data)
    return digest.digest()[:DIGEST_BYTES]
