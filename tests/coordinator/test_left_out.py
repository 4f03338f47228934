import sparsefleet
from coordinator.store import open_store
from replay.sources import load_dataset


def test_board_stays_left_out_whatever_its_flag_comes_to_say(tmp_path):
    dataset = load_dataset("synthetic", devices=2)
    dataset.shards[-1].samples[:] = 20
    settings = {"width": 4, "rounds": 1, "epochs": 1, "fine_tune_epochs": 0}
    sparsefleet.simulate(dataset, tmp_path, settings=settings, link="memory")
    with open_store(tmp_path, write=True) as store:
        store.set_facts(flagged={"s02": "something else"})
    report = sparsefleet.simulate(dataset, tmp_path, settings={"rounds": 2}, link="memory", resume=True)
    assert [one.notes["clusters"][0]["devices"] for one in report.rounds] == [["s01"]] * 2
