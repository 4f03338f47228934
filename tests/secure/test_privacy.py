"""What a coordinator that remembers everything can work out, across retries, redraws and resumes."""

import itertools
import shutil

import numpy as np
import pytest

from coordinator.errors import RunError
from edge_client.secure.pledges import FILE_NAME, Pledges
from sparsefleet import Query, State, Strategy, ask, tasks
from tests.secure.conftest import Crash
from wire.messages import Result, Work
from wire.secure.messages import Masked

CURVES = {"candidates": ["previous", "anchor", "endpoints"], "curve_steps": 2, "scaling": "pooled"}


def given_away(watch):
    """The devices whose own result is a sum, or the difference of two, to within 5% of it."""

    def flat(one, vector, numbers):
        if vector is None:
            return np.array(numbers) - (numbers[0] if one.plan._query.relative else 0)
        return vector - one.plan._query.models[0].weights * (one.plan._query.task.returns == "weights")

    def total(one):
        weights = one.plan._query.by_records
        mean = flat(one, one.answers.mean.get("value"), one.answers.numbers)
        return mean * sum(watch.records[device] if weights else 1 for device in one.answers.devices)

    found = set()
    # A curve's violation is zero on most devices, so its sum may well be one device's, though not by name.
    for one in (one for one in watch.sums if one.task != "Violation"):
        alike = [total(other) for other in watch.sums if total(other).shape == total(one).shape]
        for device, other in itertools.product(one.vectors, [0, *alike]):
            own = flat(one, one.vectors[device], one.numbers[device])
            own = own * (watch.records[device] if one.plan._query.by_records else 1)
            # Two numbers or fewer would match by chance, so there the match has to be close.
            if np.linalg.norm(total(one) - other - own) < (0.05 if len(own) > 99 else 1e-5) * np.linalg.norm(
                own
            ):
                found.add((one.task, device))
    return found


def finish(watch, *recipe, **settings):
    report = watch.run(*recipe, **settings)
    watch.records = {name: device.train_records for name, device in report.devices.items()}
    return report


def test_no_message_holds_a_device_s_own_result(watch):
    finish(watch, devices=4, **CURVES)
    masked = [answer.value for _, _, answer in watch.messages if isinstance(answer, Masked)]
    bits = [np.unpackbits(np.frombuffer(b"".join(part), np.uint8)) for part in (masked, watch.inputs)]
    assert abs(np.mean(bits[0] == bits[1]) - 0.5) < 0.005 and abs(bits[0].mean() - 0.5) < 0.005
    for _, request, answer in watch.messages:
        if isinstance(answer, Result):
            assert not (answer.vector or answer.numbers or answer.vitals)
            assert not isinstance(request, Work) or isinstance(request.task, tasks.Evaluate | tasks.FineTune)
    assert not given_away(watch)


def crash_then_resume_without_one(watch, task, crash_at, forget=False):
    """The run dies after the task's sum, or within it. In the resumed run s05 drops out of that task."""
    watch.fault = lambda device, *step: "crash" if (device, *step) == ("s05", *crash_at) else None
    with pytest.raises(Crash):
        watch.run(rounds=1, **CURVES)
    if forget:
        shutil.rmtree(watch.folder / "devices")
    watch.fault = lambda *step: "drop" if step == ("s05", "SecureWork", task) else None
    return finish(watch, rounds=1, options={"resume": True}, **CURVES)


@pytest.mark.parametrize(
    ("task", "crash_at"),
    [
        ("Train", ("SecureWork", "CurveStep")),
        pytest.param("Train", ("Unmask", "Train"), marks=pytest.mark.long),
        pytest.param("Train", ("MaskInput", "Train"), marks=pytest.mark.long),
        pytest.param("CurveStep", ("SecureWork", "Losses"), marks=pytest.mark.long),
        pytest.param("Losses", ("Unmask", "Losses"), marks=pytest.mark.long),
    ],
)
def test_a_resumed_run_gets_no_second_sum_that_lacks_one_device(watch, task, crash_at, caplog):
    report = crash_then_resume_without_one(watch, task, crash_at)
    assert not given_away(watch) and report.rounds_completed == 1
    # Even a sum that the crash cut short might have been unmasked, so the one without s05 must not be.
    if crash_at != ("MaskInput", "Train"):
        assert all(len(one.answers.devices) == 5 for one in watch.of(task))
        assert f"no secure sum of {task}: its devices' results were in a sum with others" in caplog.text


def test_without_the_pledges_that_difference_would_give_the_update(watch):
    crash_then_resume_without_one(watch, "Train", ("SecureWork", "CurveStep"), forget=True)
    assert ("Train", "s05") in given_away(watch)


@pytest.mark.long
def test_a_resumed_run_repeats_a_sum_that_had_lost_a_device_without_it(watch):
    faults = {("s05", "MaskInput", "Train"): "drop", ("s01", "SecureWork", "CurveStep"): "crash"}
    watch.fault = lambda *step: faults.pop(step, None)
    with pytest.raises(Crash):
        watch.run(rounds=1, **CURVES)
    finish(watch, rounds=1, options={"resume": True}, **CURVES)
    first, again = watch.of("Train")
    assert first.answers.devices == again.answers.devices == ["s01", "s02", "s03", "s04"]
    assert not given_away(watch)


def test_a_dropout_within_a_round_ends_its_curve_but_not_its_choice(watch):
    watch.fault = lambda *step: (
        "drop" if step[:2] == ("s05", "SecureWork") and watch.of("CurveStep") else None
    )
    report = finish(watch, rounds=1, **CURVES)
    assert [len(one.answers.devices) for one in watch.of("CurveStep") + watch.of("Losses")] == [5, 4]
    assert list(report.rounds[0].notes["clusters"][0]["candidates"]) == ["previous", "anchor", "endpoint 1"]


class Differences(Strategy):
    """Asks for everything twice, the second time without one device: in the same round, and in the next."""

    async def round(self, state, number):
        model, other = state.models[0], state.models[0].with_weights(state.models[0].weights * 0.9)
        whole = tasks.Training(1, 10**6, "sgd", 0.01 * number)
        asked = [(tasks.Moments(), []), (tasks.Losses(), [model, other]), (tasks.Calibrate(), [model])]
        asked += [(task, [model]) for task in (tasks.Gradient(), tasks.Train(whole), tasks.Probe(10**6))]
        for task, models in asked:
            for devices in [self.devices, self.devices[1:]][number - 1 :]:
                await ask(Query(task, models, devices))
            await ask(Query(task, models, self.devices, by_records=True))
        await ask(Query(tasks.Losses(), [other, model], self.devices[1:], relative=True))
        return State([model])


def test_the_same_question_under_another_number_or_weighting_gets_no_second_sum(watch):
    report = finish(watch, devices=4, scaling="none", options={"strategy": Differences})
    sums = [one for one in watch.sums if one.round <= 2]
    assert [(one.round, len(one.answers.devices), one.plan._query.by_records) for one in sums] == [
        (1, 4, False)
    ] * 6
    assert report.secure.failed >= 26 and not given_away(watch)


def test_a_device_holds_to_its_pledge_against_a_coordinator_that_ignores_it(watch, monkeypatch):
    monkeypatch.setattr(
        "coordinator.secure.secure_sum.SecureSum._largest_allowed", lambda _, ready: (ready, False)
    )
    finish(watch, devices=4, rounds=1, scaling="none", options={"strategy": Differences})
    assert {(len(one.answers.devices), one.plan._query.by_records) for one in watch.sums} == {(4, False)}
    assert any(
        "may go only into that very sum" in getattr(answer, "reason", "") for _, _, answer in watch.messages
    )


def test_no_input_leaves_a_device_that_cannot_write_its_pledge(watch, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Pledges, "make", full)
    with pytest.raises(RunError, match="moments could not be summed"):
        watch.run(devices=3, scaling="pooled")
    assert watch.inputs and not any(isinstance(answer, Masked) for _, _, answer in watch.messages)


@pytest.mark.long
def test_a_device_whose_pledges_are_damaged_joins_no_sum(watch, caplog):
    watch.run(devices=4, rounds=1)
    (watch.folder / "devices/s01" / FILE_NAME).write_bytes(b"torn" * 100)
    watch.run(devices=4, rounds=2, options={"resume": True})
    assert watch.of("Train")[1].answers.devices == ["s02", "s03", "s04"]
    assert "joins no secure sum" in caplog.text


@pytest.mark.long
def test_a_redrawn_round_gets_no_second_sum_either(watch, monkeypatch):
    from coordinator.quorum import Quorum, Redraw

    real, redraws = Quorum.to_retry, ["once"]

    def to_retry(quorum, errands, give_up_at):
        if watch.of("Train") and redraws:
            watch.fault = lambda *step: "drop" if step[:2] == ("s05", "SecureWork") else None
            raise Redraw(redraws.pop())
        return real(quorum, errands, give_up_at)

    monkeypatch.setattr(Quorum, "to_retry", to_retry)
    finish(watch, rounds=1, **CURVES)
    assert [len(one.answers.devices) for one in watch.of("Train")] == [5] and not given_away(watch)
