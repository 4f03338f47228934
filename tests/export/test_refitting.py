import pytest

from export.refitting import narrowed_like
from tests.coordinator.test_channels import MODULES, compiled, pruned, seeded_torch  # noqa: F401


@pytest.mark.parametrize("name", ["concatenation", "group norm", "depthwise", "bare matrix"])
def test_a_model_narrowed_like_its_own_slim_form_has_that_graph(name):
    model = compiled(MODULES[name]())
    slim, _ = pruned(model, 0.5)
    assert narrowed_like(model, slim.graph).graph.program == slim.graph.program
