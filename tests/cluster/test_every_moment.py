"""The cluster's tests lose a worker at one moment. Here the same recovery follows each answer in turn."""

import itertools

import pytest

from coordinator.audit import audit
from edge_client.device import Device
from sparsefleet.cluster.orders import WorkerLost
from tests.cluster.test_simulate import CASES, personal_models
from tests.support.runs import small_run


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_a_loss_after_any_answer_changes_no_result(tmp_path, monkeypatch, case):
    recipe, settings = CASES[case]
    options = {"devices": 3, "settings": settings | {"rounds": 2, "cohort": 3}, "resume": True}
    whole, answer = small_run(tmp_path / "whole", recipe, **options), Device.answer
    for moment in itertools.count():
        folder, answers = tmp_path / str(moment), itertools.count()

        def answer_or_die(*arguments, answers=answers, moment=moment):
            given = answer(*arguments)
            if next(answers) == moment:
                raise WorkerLost
            return given

        monkeypatch.setattr(Device, "answer", answer_or_die)
        try:
            small_run(folder, recipe, **options)
            break
        except WorkerLost:
            again = small_run(folder, recipe, **options)
        assert (again.model_sha256, again.accuracy) == (whole.model_sha256, whole.accuracy), moment
        assert personal_models(folder) == personal_models(tmp_path / "whole")
        assert audit(folder).problems == []
    assert moment > 12
