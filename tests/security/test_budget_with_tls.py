"""`device_budget` against a count at the socket, below TLS."""

import time

import pytest

from coordinator.enrolment.access import FleetAccess
from sparsefleet.planning.plan import plan
from tests.security.conftest import bundle_of
from tests.security.peers import Board, Hub
from tests.support.commands import sets
from tests.support.proxy import Proxy
from tests.support.runs import SMALL, report_of
from wire.messages import Welcome, encode
from wire.transfer import Call

pytestmark = pytest.mark.long


def test_an_idle_board_leaves_before_its_pings_pass_the_budget(fleet):
    bundle, access = bundle_of(fleet, "a"), FleetAccess(fleet)
    with (
        Proxy(bundle.address().port) as proxy,
        Hub(access.address("coordinator"), {"a": bundle.key}.get) as hub,
    ):
        board = Board("a", bundle.address(f"mqtts://127.0.0.1:{proxy.port}"), bundle.key)
        board._network.keep_alive = 1
        with board:
            hub.meet("a")
            allowance = sum(proxy.connections[0].bytes) + 1200
            welcome = Welcome("0" * 8, {}, None, "strict", False, 0, allowance=allowance)
            call = Call(hub.session, 1, encode(welcome))
            hub.switchboard.exchange({"a": call}, lambda *_: None)
            assert call.reply
            hub.until(lambda: hub.switchboard.presence.spent)
            time.sleep(0.6)  # in which it would have connected again
            assert len(proxy.connections) == 1
            assert allowance - 500 < sum(proxy.connections[0].bytes) <= allowance


def test_a_fleets_run_keeps_each_board_within_its_budget(fleet, sparsefleet, tmp_path):
    budget, settings = 40_000, SMALL | {"codec": "delta", "rounds": 40, "learning_rate": 0.01}
    sparsefleet("data", "split", "synthetic", "--devices", 2, "--out", "shards")
    with Proxy(bundle_of(fleet, "a").address().port) as proxy:
        devices = [
            sparsefleet.start(
                *(
                    "device",
                    "--bundle",
                    fleet.bundle_path(name),
                    "--broker",
                    f"mqtts://127.0.0.1:{proxy.port}",
                ),
                *("--data", shard, "--state", name, "--once"),
            )
            for name, shard in zip("ab", sorted(tmp_path.glob("shards/*.shard")), strict=True)
        ]
        what = ["--task", "synthetic", "--recipe", "ca-afp", *sets(**settings, device_budget=budget)]
        sparsefleet("coordinator", "--fleet", fleet.path, "--out", "run", *what)
        for device in devices:
            device.finish()
        spent = [sum(connection.bytes) for connection in proxy.connections]
    report = report_of(tmp_path / "run")
    settings |= {"device_budget": budget}
    forecast = plan(task="synthetic", devices=2, windows=110, recipe="ca-afp", settings=settings, tls=True)
    print(spent, forecast, report["bytes"]["tls"], report["bytes"]["wire"], report["rounds_completed"])
    assert 0.7 * budget < min(spent) <= max(spent) <= budget
    assert not report["missing_devices"]
    assert forecast.tls == pytest.approx(report["bytes"]["tls"], rel=0.1)
