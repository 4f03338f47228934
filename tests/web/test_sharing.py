"""Predictions on their way from a board to the dashboard, through a fleet's own broker."""

import contextlib
import json

import pytest

from coordinator.enrolment.access import FleetAccess
from coordinator.web.predictions import Predictions
from edge_client.live.classifier import Prediction
from edge_client.live.sharing import Sharing
from replay.synthetic import generate
from sparsefleet.cli import main
from tests.live.conftest import lines_of, start_device  # noqa: F401
from tests.security.conftest import bundle_of, fleet, make_fleet, serve  # noqa: F401
from tests.security.peers import Peer
from tests.support.brokers import wait_for
from tests.support.commands import sets
from tests.support.runs import SMALL, report_of, small_run
from tests.web.browsing import dashboard_of
from tests.web.conftest import client_for

# ruff: noqa: F811

SAID = json.dumps({"label": "walk", "confidence": 0.5, "model": "ab"})


def test_a_change_is_shared_soon_and_a_repeat_seldom():
    sharing, shared = Sharing(), {}
    for tick in range(400):  # ten a second, with a flicker at first and a pause at the end
        label = "ab"[tick % 2] if tick < 15 else "b" if tick < 225 else "c"
        predictions = [Prediction(tick, None, label, 0.98765, None, "0" * 12)] * (tick < 230)
        if line := sharing.due(predictions, tick / 10):
            shared[tick / 10] = line
    labels = {second: json.loads(line)["label"] for second, line in shared.items()}
    assert labels == {0: "a", 2: "b", 12: "b", 22: "b", 24: "c"}
    assert shared[0] == b'{"label":"a","confidence":0.988,"model":"000000000000"}\n'


def test_sharing_needs_a_stream_and_a_fleet(capsys):
    assert main(["device", "--state", "none", "--live", "--share-predictions"]) == 1
    assert "needs --live and --bundle" in capsys.readouterr().err


def test_a_board_shares_only_as_itself_and_only_with_the_dashboard(fleet):
    access, (a, b) = FleetAccess(fleet), (bundle_of(fleet, name).address() for name in "ab")
    dashboard, neighbour, board = Peer(access.address("dashboard"), "#"), Peer(b, "#", "sf/p/a"), Peer(a)
    for topic in ("sf/p/b", "sf/u/a", "sf/p/a"):
        board.publish(topic, SAID)
    dashboard.publish("sf/d/b", SAID)
    assert [topic for topic, _ in dashboard.got] == ["sf/p/a"]
    assert not neighbour.catch_up()


@pytest.mark.long
def test_a_second_dashboard_waits_its_turn(fleet):
    board = Peer(bundle_of(fleet, "a").address())
    with contextlib.closing(Predictions(FleetAccess(fleet).for_predictions, None)) as first:
        wait_for(lambda: not first.trouble, "a connection")
        with contextlib.closing(Predictions(FleetAccess(fleet).for_predictions, None)) as second:
            wait_for(lambda: "another dashboard" in second.trouble, "the refusal")
            board.publish("sf/p/a", SAID)
            assert wait_for(lambda: first.latest.get("a"), "the prediction").label == "walk"
            first.close()
            wait_for(lambda: not second.trouble, "its turn")


@pytest.mark.long
@pytest.mark.parametrize("budget", [0, 10**9])
def test_a_board_that_opts_in_is_shown_while_it_trains(sparsefleet, serve, start_device, tmp_path, budget):
    """Except under a budget, which predictions must not spend: then it is shown after the run."""
    small_run(tmp_path / "earlier", "fedavg", devices=2, settings={"rounds": 1})
    broker = serve(make_fleet(tmp_path / "fleet", "s01", "s02"))
    boards = [
        start_device(
            *("--bundle", f"fleet/bundles/{name}.bundle", "--data", "synthetic"),
            *("--state", f"earlier/devices/{name}", "--live", *flags),
        )
        for name, flags in (("s01", ["--share-predictions"]), ("s02", []))
    ]
    lines = lines_of(generate(1, seed=42).shards[0].samples[:64])
    settings = sets(**SMALL | {"rounds": 3, "device_budget": budget})
    what = ["--task", "synthetic", "--recipe", "fedavg", *settings, "--wait-for", 3]
    coordinator = sparsefleet.start("coordinator", "--fleet", "fleet", "--out", "run", *what, "--http", 0)

    def shown(client):
        wait_for(lambda: not client.get("/api/predictions").json()["trouble"], "the dashboard to listen")
        for board in boards:
            before = len(board.predictions)
            board.feed(lines)
            board.wait_for_predictions(before + 1)
        with contextlib.suppress(AssertionError):  # longer than any prediction is held back
            wait_for(lambda: client.get("/api/predictions").json()["total"], "a prediction", 12)
        return {one["device"]: one["label"] for one in client.get("/api/predictions").json()["items"]}

    with client_for(dashboard_of(coordinator)) as client:
        for board in boards:
            board.wait_for_log("joined run")
            board.wait_for_log("live model: ")
        during = shown(client)
        assert list(during) == ([] if budget else ["s01"])
        assert set(during.values()) <= {one["label"] for one in boards[0].predictions}
    sparsefleet("fleet", "add", "s03")  # for which the run has been waiting
    sparsefleet.start("device", "--bundle", "fleet/bundles/s03.bundle", "--data", "synthetic", "--state", "s")
    coordinator.finish()
    assert "The ledger reconciles." in sparsefleet("audit", "run")
    assert report_of(tmp_path / "run")["accuracy"]["devices"] == 3

    server = sparsefleet.start("serve", "run", "--fleet", "fleet", "--http", 0)
    with client_for(dashboard_of(server)) as client:
        assert list(shown(client)) == ["s01"]
    assert "already connected" not in broker.output
