"""One contract for the in-memory network and for MQTT on both brokers."""

import contextlib
import os
import resource
import socket
import time

import pytest

from tests.support.brokers import Mosquitto, embedded_broker
from tests.support.proxy import Proxy
from wire.address import Address
from wire.errors import LinkError
from wire.memory import MemoryNetwork
from wire.meter import message_bytes, publish_bytes
from wire.mqtt import MqttNetwork
from wire.transfer import split


class Client:
    def __init__(self, network, name, *subscriptions):
        self.network, self.connections, self.got = network, 0, []
        self.link = network.link(name, subscriptions, self)

    def connected(self):
        self.connections += 1

    def received(self, topic, payload):
        self.got.append((topic, payload))

    def publish(self, topic, payload):
        self.network.submit(lambda: self.link.publish(topic, payload))


def work_until(network, condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        network.work(0.01)


def started(network):
    hub, board = Client(network, "hub", "t/u/+"), Client(network, "t-device-a", "t/d/a", "t/all")
    network.start()
    work_until(network, lambda: hub.connections and board.connections)
    return hub, board


def mqtt(port, **options):
    return contextlib.closing(MqttNetwork(Address("127.0.0.1", port), **options))


@pytest.fixture(params=["memory", "embedded", "mosquitto"])
def network(request):
    with contextlib.ExitStack() as stack:
        if request.param == "memory":
            yield MemoryNetwork()
        elif request.param == "embedded":
            yield stack.enter_context(mqtt(stack.enter_context(embedded_broker())))
        else:
            yield stack.enter_context(mqtt(request.getfixturevalue("mosquitto").port))


def test_payloads_reach_their_subscribers_in_order_and_are_counted(network):
    hub, board = started(network)
    payloads = [chunk.pack() for chunk in split(1, 1, os.urandom(1_000_000))]
    hub.publish("t/d/other", b"not for a")
    for payload in payloads:
        hub.publish("t/d/a", payload)
    board.publish("t/u/a", b"up")
    work_until(network, lambda: len(board.got) == len(payloads) and hub.got)
    assert board.got == [("t/d/a", payload) for payload in payloads]
    assert hub.got == [("t/u/a", b"up")]
    work_until(network, lambda: board.link.meter.read().up.acks == 4 * len(payloads))
    assert board.link.meter.read().down.messages == message_bytes("t/d/a", 1_000_000)[1]


def test_fault_in_a_listener_reaches_the_program(network):
    hub, board = started(network)
    board.got = None
    hub.publish("t/all", b"")
    with pytest.raises(AttributeError):
        work_until(network, lambda: False)


def test_subscriptions_return_after_a_cut_and_the_meter_matches_the_socket(broker_port):
    with Proxy(broker_port) as proxy, mqtt(proxy.port) as network:
        hub, board = started(network)
        proxy.cut_all()
        work_until(network, lambda: hub.connections == board.connections == 2)
        hub.publish("t/d/a", b"again")
        work_until(network, lambda: board.got)
        meter = board.link.meter
        work_until(network, lambda: meter.read().down.total + meter.read().up.total == proxy.device_bytes)
        assert board.got == [("t/d/a", b"again")]


def test_work_longer_than_the_keep_alive_keeps_the_connection(mosquitto):
    with mqtt(mosquitto.port, keep_alive=1) as network:
        _, board = started(network)
        network.defer(lambda: time.sleep(3))
        network.work(1)
        assert board.connections == 1
        assert board.link.meter.read().down.keep_alive >= 2


def test_nagle_is_off_and_descriptors_past_1023_work(broker_port):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with contextlib.ExitStack() as stack:
        for _ in range(1030):
            stack.enter_context(socket.socket())
        network = stack.enter_context(mqtt(broker_port))
        hub, board = started(network)
        connection = board.link._client.socket()
        assert connection.fileno() > 1023
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        board.publish("t/u/a", b"up")
        work_until(network, lambda: hub.got)


def test_refusal_of_anonymous_clients_is_explained(program, tmp_path):
    with (
        Mosquitto(program("mosquitto"), tmp_path, "allow_anonymous false") as broker,
        mqtt(broker.port) as network,
        pytest.raises(LinkError, match=r"refused the connection \(Not authorized\)"),
    ):
        started(network)


def test_port_that_never_answers_is_reported():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        mqtt(mute.getsockname()[1], patience=0.3) as network,
        pytest.raises(LinkError, match="does not answer as an MQTT broker"),
    ):
        started(network)


def test_download_longer_than_the_keep_alive_keeps_the_connection(mosquitto):
    with Proxy(mosquitto.port, bits_per_second=200_000) as proxy, mqtt(proxy.port, keep_alive=1) as slow:
        board = Client(slow, "t-device-a", "t/d/a")
        slow.start()
        work_until(slow, lambda: board.connections)
        with mqtt(mosquitto.port) as fast:
            hub = Client(fast, "hub", "t/u/+")
            fast.start()
            work_until(fast, lambda: hub.connections)
            hub.publish("t/d/a", bytes(65_536))  # 2.6 s
            work_until(slow, lambda: board.got)
        assert board.connections == 1


def test_at_most_ten_messages_are_in_flight(mosquitto):
    with Proxy(mosquitto.port) as proxy, mqtt(proxy.port) as network:
        hub, board = started(network)
        proxy.delay, in_flight = 0.2, []

        def flood():
            for _ in range(25):
                board.link.publish("t/u/a", b"x")
            in_flight.append(board.link.meter.read().up.signals // publish_bytes("t/u/a", 1))

        network.submit(flood)
        work_until(network, lambda: len(hub.got) == 25)
        assert in_flight == [10]


@pytest.mark.parametrize(
    ("qos", "goodbye"), [(0, b"\xe0\x00"), (1, b"\xe0\x00"), (1, b"")], ids=["qos 0", "qos 1", "cut"]
)
def test_what_is_published_just_before_leaving_arrives_in_order(broker_port, qos, goodbye):
    def packet(first, *parts):
        return bytes([first, sum(map(len, parts))]) + b"".join(parts)

    topic, payloads = b"\x00\x05t/u/a", [b"%d" % number for number in range(1, 41)]
    will = topic + b"\x00\x04gone"  # at QoS 1, like a board's
    publishes = [packet(0x30 | qos << 1, topic, bytes([0, int(one)]) * qos, one) for one in payloads]
    expected = payloads + [b"gone"] * (not goodbye)
    with mqtt(broker_port) as network:
        hub, _ = started(network)
        with socket.create_connection(("127.0.0.1", broker_port), timeout=30) as raw:
            raw.sendall(packet(0x10, b"\x00\x04MQTT\x04\x0e\x00\x3c\x00\x01x", will))
            assert raw.recv(4) == b"\x20\x02\x00\x00"
            raw.sendall(b"".join(publishes) + goodbye)  # in one piece, so that the goodbye can overtake them
            if not goodbye:
                with raw.makefile("rb") as replies:
                    assert replies.read(4 * len(payloads)).count(b"\x40\x02") == len(payloads)
                raw.shutdown(socket.SHUT_WR)
            work_until(network, lambda: len(hub.got) >= len(expected))
    assert [payload for _, payload in hub.got] == expected
