"""A seeded storm of faults must not change the model. CHAOS_SEED picks another storm."""

import os
import random
import time
from collections import Counter

import pytest

from tests.faults.test_brokers import assert_bound_holds
from tests.support.brokers import wait_for
from tests.support.field import Field
from tests.support.proxy import Proxy
from tests.support.runs import entries_of, small_run
from tests.wire.test_networks import Client, mqtt

PROGRESS = "SELECT count(*) FROM ledger WHERE outcome = 'answered' AND NOT superseded AND task != 'Welcome'"
DELAY = 0.005


class Echo(Client):
    """Publishes the next few messages that it sees a second time."""

    left = 0

    def received(self, topic, payload):
        if self.left:
            self.left -= 1
            self.link.publish(topic, payload)


class Storm:
    def __init__(self, field, broker, proxy, echo, chance, settings):
        self.field, self.broker, self.proxy, self.echo = field, broker, proxy, echo
        self.chance, self.settings = chance, settings
        self.devices = field.devices()
        self.coordinator = field.coordinator("--resume", recipe="ca-afp-cov", **settings)

    def kill_coordinator(self):
        self.coordinator.kill()
        self.coordinator = self.field.coordinator("--resume", recipe="ca-afp-cov", **self.settings)

    def kill_device(self):
        name = self.chance.choice(sorted(self.devices))
        self.devices[name].kill()
        self.devices[name] = self.field.device(name)

    def kill_broker(self):
        self.broker.kill()
        self.broker.start()

    def cut_connections(self):
        for connection in list(self.proxy.connections):
            if self.chance.random() < 0.6:
                connection.cut()

    def delay(self):
        self.proxy.delay = 0.3
        time.sleep(0.3)
        self.proxy.delay = DELAY

    def duplicate(self):
        self.echo.left = 8

    FAULTS = (kill_coordinator, kill_device, kill_broker, cut_connections, delay, duplicate)


@pytest.mark.parametrize(
    ("each", "rounds", "codec"),
    [
        (1, 8, "float32"),
        pytest.param(3, 16, "delta", marks=pytest.mark.long),
        pytest.param(20, 60, "float32", marks=pytest.mark.long),
    ],
)
def test_storm_leaves_the_model_unchanged(sparsefleet, mosquitto, tmp_path, each, rounds, codec):
    chance = random.Random(int(os.environ.get("CHAOS_SEED", "1")))
    settings = {"quorum": 1, "rounds": rounds, "width": 32, "clusters": 2}  # a model of two chunks
    settings["codec"] = codec
    undisturbed = small_run(tmp_path / "undisturbed", "ca-afp-cov", devices=4, settings=settings)
    exchanges = len(entries_of(tmp_path / "undisturbed")) - 8  # less welcomes and farewells
    faults = chance.sample(Storm.FAULTS * each, len(Storm.FAULTS) * each)
    moments = sorted(chance.sample(range(1, exchanges - 12), len(faults)))

    with Proxy(mosquitto.port, delay=DELAY) as proxy, mqtt(mosquitto.port, patience=60) as network:
        field, echo = Field(sparsefleet, proxy.port, devices=4), Echo(network, "echo", "sf/#")
        network.start()
        storm = Storm(field, mosquitto, proxy, echo, chance, settings)
        for fault, moment in zip(faults, moments, strict=True):

            def due(moment=moment):
                assert storm.coordinator.process.poll() is None, storm.coordinator.output
                return field.query(PROGRESS) >= moment

            wait_for(due, f"exchange {moment}", 180)
            fault(storm)
        storm.coordinator.finish()

    print("\n", dict(Counter(fault.__name__ for fault in faults)))
    report = field.audited_report()
    assert report["model_sha256"] == undisturbed.model_sha256
    assert report["accuracy"]["mean"] == undisturbed.accuracy.mean
    assert report["bytes"]["formula_extended"] == undisturbed.bytes.formula_extended
    assert_bound_holds(report, proxy)
