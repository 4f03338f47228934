"""Runs on the in-memory link, watched from both sides and disturbed at will."""

from dataclasses import dataclass

import numpy as np
import pytest

from coordinator.secure.plan import Plan
from edge_client.device import Device
from edge_client.secure.contribution import Contribution
from edge_client.secure.member import Member
from tests.support.runs import small_run
from wire.messages import Refusal, SecureWork


class Crash(BaseException):
    """Ends the coordinator and its simulated devices where they stand."""


@dataclass
class Unmasked:
    """A sum as the coordinator has it, beside what its devices really put in."""

    round: int
    task: str
    answers: object
    plan: Plan
    vectors: dict
    numbers: dict


class Watch:
    def __init__(self, folder):
        self.folder, self.round = folder, 0
        self.messages, self.sums, self.inputs, self.latest = [], [], [], {}
        self.fault = lambda device, stage, task: None  # "drop", "crash" or None
        self._task = {}

    def run(self, recipe="fedavg", *, devices=5, options=(), **settings):
        settings = {
            "secure_aggregation": True,
            "width": 4,
            "rounds": 2,
            "cohort": 0,
            "fine_tune_epochs": 0,
        } | settings
        return small_run(self.folder, recipe, devices=devices, settings=settings, **dict(options))

    def of(self, task):
        return [one for one in self.sums if one.task == task]

    def answer(self, real, device, session, exchange, request):
        if isinstance(request, SecureWork):
            self.round, self._task[device.name] = request.round, type(request.task).__name__
        fault = self.fault(device.name, type(request).__name__, self._task.get(device.name))
        if fault == "crash":
            raise Crash
        # It does its part, but the answer never counts: the worst case for its privacy.
        answer = real(device, session, exchange, request)
        self.messages.append((device.name, request, answer))
        return Refusal("dropped") if fault else answer


@pytest.fixture
def watch(monkeypatch, tmp_path):
    watching = Watch(tmp_path / "run")
    answer, hold, encode, read = Device.answer, Member.hold, Contribution.encode, Plan.read

    def holding(member, work, models, outcome, rounding):
        watching.latest[member.card.name] = outcome.vector, np.frombuffer(outcome.numbers)
        hold(member, work, models, outcome, rounding)

    def encoding(*arguments):
        watching.inputs.append(encode(*arguments))
        return watching.inputs[-1]

    def reading(plan, total, devices, weights):
        answers = read(plan, total, devices, weights)
        truth = ({device: watching.latest[device][part] for device in devices} for part in (0, 1))
        watching.sums.append(Unmasked(watching.round, type(plan._query.task).__name__, answers, plan, *truth))
        return answers

    monkeypatch.setattr(Device, "answer", lambda *arguments: watching.answer(answer, *arguments))
    monkeypatch.setattr(Member, "hold", holding)
    monkeypatch.setattr(Contribution, "encode", encoding)
    monkeypatch.setattr(Plan, "read", reading)
    return watching
