import numpy as np
import pytest

from benchmarks.scale_clustering import exact, measured, ours, planted, recovered
from coordinator.errors import RunError
from coordinator.recipe import Recipe
from coordinator.strategies.clusterfl import ClusterFl
from coordinator.strategies.clustering import MOST_VALUES_KEPT_WHOLE
from coordinator.strategies.queries import drive
from replay.builtin_tasks import SYNTHETIC, UCI_HAR, WISDM
from sparsefleet.starting_model import new_model


@pytest.fixture(scope="module")
def small():
    return new_model(Recipe(model="small-cnn"), SYNTHETIC)


@pytest.fixture(scope="module")
def paper_cnn():
    return new_model(Recipe(), WISDM)


def test_the_papers_fleets_get_the_exact_clusters(paper_cnn):
    noise = planted(paper_cnn, 36, cosine=0)  # so that any error in a distance would show
    assert recovered(exact(noise), ours(noise)) == 1


def test_sketches_find_planted_groups_whatever_the_order_of_arrival(small):
    devices = MOST_VALUES_KEPT_WHOLE // small.mask.size + 1
    updates = planted(small, devices, cosine=0.2)
    clusters = ours(updates, order=np.random.default_rng(1).permutation(devices).tolist())
    assert recovered(updates.groups, clusters) == 1
    assert list(dict.fromkeys(clusters)) == [0, 1, 2, 3]


def test_clusterfl_refuses_more_models_than_it_can_hold(paper_cnn):
    strategy = ClusterFl(Recipe(strategy="clusterfl"), {f"d{number}": 1 for number in range(1500)})
    with pytest.raises(RunError, match=r"at most 1,0\d\d devices, not 1,500"):
        drive(strategy.start(paper_cnn), lambda queries: pytest.fail("it asked the devices"))


@pytest.mark.long
def test_noise_is_clustered_alike_in_any_order(small):
    noise = planted(small, 2000, cosine=0)
    assert ours(noise) == ours(noise, order=range(1999, -1, -1))


@pytest.mark.long
@pytest.mark.parametrize("cosine", [0.2, 0.05, 0.02])
def test_sketches_recover_groups_as_the_exact_method_does(small, cosine):
    updates = planted(small, 2000, cosine)
    assert recovered(updates.groups, ours(updates)) >= recovered(updates.groups, exact(updates)) - 0.005


@pytest.mark.long
def test_ten_thousand_updates_are_never_held_together():
    model = new_model(Recipe(), UCI_HAR)
    share, _, peak = measured(ours, planted(model, 10_000, cosine=0.05))
    assert share > 0.995
    assert peak < 10_000 * model.weights.nbytes / 20
