import contextlib
import sqlite3

import numpy as np
import pytest

import sparsefleet
from coordinator.quorum import Redraw
from coordinator.store import Store
from coordinator.strategies.scaffold import Scaffold
from edge_client.device import Device
from edge_client.memory import Memory, RunMemory
from tests.support.by_hand import ByHand
from tests.support.field import Field
from tests.support.runs import small_run, state_of
from wire import tasks
from wire.errors import ProtocolError

# With this batch the devices take different numbers of steps.
SETTINGS = {"rounds": 4, "cohort": 2, "batch": 7, "fine_tune_epochs": 0}


def run(folder, *, resume=False, **settings):
    return small_run(folder, "scaffold", devices=4, settings=SETTINGS | settings, resume=resume)


def expected_weights(report, folder, *, option_one=False, left_out=()):
    hand = ByHand(report, folder)
    weights, rate = np.float64(hand.first.weights), report.recipe.learning_rate
    variates = dict.fromkeys(hand.shares, 0 * weights)
    for one in report.rounds:
        devices, fleet, total = one.notes["clusters"][0]["devices"], hand.mean(variates.get), 0
        for device in devices:
            correction = fleet - variates[device]
            trained, steps = hand.sgd(device, weights, one.number, 1, lambda _, c=correction: c)
            if option_one:
                variates[device] = hand.learner(*hand.windows[device]).gradient(np.float32(weights))
            elif (one.number, device) not in left_out:
                variates[device] = (weights - trained) / (steps * rate) - correction
            total += hand.shares[device] * trained
        weights = total / sum(map(hand.shares.get, devices))
    return weights


@pytest.mark.parametrize("cohort", [0, 2])
def test_it_is_the_textbook_algorithm_at_twice_fedavgs_bytes(tmp_path, cohort):
    report = run(tmp_path, cohort=cohort)
    model = state_of(tmp_path).models[0]
    np.testing.assert_allclose(model.weights, expected_weights(report, tmp_path), atol=1e-5)
    assert report.bytes.formula == 4 * (cohort or 4) * 2 * model.mask.size * 4
    assert report.bytes.terms["control_variates"].formula == report.bytes.formula
    assert report.bytes.formula_extended == 2 * report.bytes.formula
    assert sparsefleet.audit(tmp_path).problems == []


def test_under_secure_aggregation_no_update_is_summed_twice(tmp_path):
    report = run(tmp_path, cohort=0, rounds=3, secure_aggregation=True)
    got = state_of(tmp_path).models[0].weights
    one, two = (expected_weights(report, tmp_path, option_one=one) for one in (True, False))
    assert np.linalg.norm(got - one) < np.linalg.norm(got - two) / 3
    assert sparsefleet.audit(tmp_path).problems == []


def test_variate_that_was_not_accepted_is_not_kept(tmp_path, monkeypatch):
    answer = Device.answer

    def losing_the_answer(self, session, exchange, request):
        result = answer(self, session, exchange, request)
        is_variate = isinstance(getattr(request, "task", None), tasks.Variate)
        return self.refuse("lost") if is_variate and (request.round, self.name) == (2, "s02") else result

    monkeypatch.setattr(Device, "answer", losing_the_answer)
    report = run(tmp_path, cohort=3, seed=3, rounds=5)
    drawn = [one.number for one in report.rounds if "s02" in one.notes["clusters"][0]["devices"]]
    assert 2 in drawn and max(drawn) > 2
    expected = expected_weights(report, tmp_path, left_out=[(2, "s02")])
    np.testing.assert_allclose(state_of(tmp_path).models[0].weights, expected, atol=1e-5)


def test_newcomers_dilute_the_fleets_variate(tmp_path, monkeypatch):
    one_round = Scaffold.round

    async def with_two_at_first(self, state, number):
        if number == 1:
            self.see_fleet({device: self.records[device] for device in ("s01", "s02")}, ())
        return await one_round(self, state, number)

    monkeypatch.setattr(Scaffold, "round", with_two_at_first)
    report = run(tmp_path, rounds=3)
    np.testing.assert_allclose(
        state_of(tmp_path).models[0].weights, expected_weights(report, tmp_path), atol=1e-5
    )


def test_audit_notices_a_variate_of_the_wrong_size(tmp_path):
    run(tmp_path, rounds=1)
    (tmp_path / "report.json").unlink()
    with contextlib.closing(sqlite3.connect(tmp_path / "run.db")) as database:
        database.executescript(
            "UPDATE ledger SET down = json_set(down, '$.values', 1) WHERE task = 'Correct';"
            "UPDATE ledger SET up = json_set(up, '$.values', 1) WHERE task = 'Variate';"
        )
    problems = " ".join(sparsefleet.audit(tmp_path).problems)
    assert "down: control_variates: 1 values" in problems and "up: control_variates: 1 values" in problems


def test_round_that_is_run_again_starts_from_the_committed_variates(tmp_path, monkeypatch):
    undisturbed, seen = run(tmp_path / "undisturbed", cohort=3), set()
    commit, one_round = Store.commit_round, Scaffold.round

    def dying(self, number, *rest, **facts):
        if number == 3 and "died" not in seen:
            seen.add("died")
            raise KeyboardInterrupt
        commit(self, number, *rest, **facts)

    async def redrawing(self, state, number):
        ended = await one_round(self, state, number)
        if number == 2 and "redrawn" not in seen:
            seen.add("redrawn")
            raise Redraw("again")
        return ended

    monkeypatch.setattr(Store, "commit_round", dying)
    monkeypatch.setattr(Scaffold, "round", redrawing)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "run", cohort=3)
    assert run(tmp_path / "run", cohort=3, resume=True).model_sha256 == undisturbed.model_sha256
    assert seen == {"died", "redrawn"}
    assert sparsefleet.audit(tmp_path / "run").problems == []


def test_restarted_board_still_has_the_version_that_its_round_began_with(tmp_path):
    memory, named = RunMemory("0000aaaa", tmp_path), 0
    for version, number in [(1, 1), (2, 1), (3, 2), (4, 2), (5, 2)]:
        memory.accepted(named, number)
        memory.propose(named := version, Memory(variate=np.full(2, version, np.float32)))
        memory = RunMemory("0000aaaa", tmp_path)
    assert sorted(memory.versions) == [2, 4, 5]
    assert memory.accepted(2, 2).variate.tolist() == [2, 2]
    with pytest.raises(ProtocolError, match="no memory of version 5"):
        memory.accepted(5, 2)


@pytest.mark.long
def test_killed_board_and_coordinator_give_the_same_model(sparsefleet, mosquitto):
    settings = {"rounds": 60, "cohort": 2, "quorum": 1, "seed": 42, "epochs": 20}
    field = Field(sparsefleet, mosquitto.port)
    undisturbed = small_run(field.folder / "undisturbed", "scaffold", devices=3, settings=settings)
    devices, coordinator = field.devices(), field.coordinator(recipe="scaffold", **settings)
    field.wait_for_round(5)
    devices["s01"].kill()
    field.device("s01")
    field.wait_for_round(15)
    coordinator.kill()
    assert field.query("SELECT max(number) FROM rounds") < 60
    field.coordinator("--resume", recipe="scaffold", **settings).finish()
    assert field.audited_report()["model_sha256"] == undisturbed.model_sha256
