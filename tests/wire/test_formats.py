import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wire import frames, tasks
from wire.address import Address, parse_address
from wire.errors import LinkError, ProtocolError
from wire.frames import Frame, Kind
from wire.messages import Delivery, Joined, Reply, Result, Work, decode_reply, decode_request, encode
from wire.meter import Count, Stream, Traffic, message_bytes, publish_bytes
from wire.transfer import split

DIGEST = bytes(range(8))
WORK = Work(3, 0, 0, tasks.Train(tasks.Training(3, 32, "adam", 1e-3)), [DIGEST], [Delivery(DIGEST)], True)
REPLY = Reply(Result(vector=bytes(8), counts=[1, 2]), Traffic(Count(9), Count(acks=4)), True)


def test_documented_bytes():
    assert Frame(Kind.POLL, 1, 2, 0, 3).pack().hex(" ") == "04 00 00 00 01 00 00 00 02 00 00 00 03"


def test_messages_survive_encoding():
    assert decode_request(encode(WORK)) == WORK
    assert decode_reply(encode(REPLY)) == REPLY


def test_absurd_sample_count_is_refused():
    with pytest.raises(ProtocolError):
        decode_reply(encode(Reply(Joined(10**12, 0, DIGEST, [], [], ""), Traffic(), False)))


@given(
    st.sampled_from([encode(WORK), encode(REPLY)]),
    st.integers(0, 60),
    st.binary(max_size=9),
    st.integers(0, 9),
)
def test_garbled_bytes_raise_nothing_but_a_protocol_error(message, at, junk, cut):
    garbled = message[:at] + junk + message[at + cut :]
    for decode in (decode_request, decode_reply, frames.unpack):
        with contextlib.suppress(ProtocolError):
            assert decode(garbled) is not None


def publish_packet(topic, payload):
    body = len(topic).to_bytes(2, "big") + topic.encode() + b"\0\1" + payload
    length, left = b"", len(body)
    while left > 127:
        length, left = length + bytes([left % 128 + 128]), left // 128
    return b"\x32" + length + bytes([left]) + body


@given(st.sampled_from([0, 90, 100, 16_350, 16_360, 65_532, 65_533, 65_536, 200_000]), st.integers(1, 5000))
def test_meter_sorts_packets_however_the_socket_cuts_them(size, piece):
    chunks = [publish_packet("sf/d/a", chunk.pack()) for chunk in split(5, 1, bytes(size))]
    poll = publish_packet("sf/d/a", Frame(Kind.POLL, 5, 1).pack())
    data = b"\x20\x02\0\0" + b"".join(chunks) + b"\x40\x02\0\1" + chunks[0] + poll + b"\xd0\0" + poll[:7]
    stream = Stream()
    for start in range(0, len(data), piece):
        stream.feed(data[start : start + piece])
    stream.connection_lost()
    first_time = sum(map(len, chunks))
    assert stream.count == Count(
        first_time, len(chunks[0]) + 7, len(poll), acks=4, keep_alive=2, connection=4
    )
    assert message_bytes("sf/d/a", size)[1] == first_time
    assert publish_bytes("sf/d/a", frames.HEADER.size) == len(poll)


def test_broker_urls():
    assert parse_address("mqtt://localhost") == Address("localhost", 1883)
    assert parse_address("mqtts://hub.example/lab/") == Address("hub.example", 8883, True, "lab")
    assert str(parse_address("mqtt://[::1]:99")) == "mqtt://[::1]:99"
    assert parse_address("mqtt://hub.example:1", insecure=True).port == 1


@pytest.mark.parametrize(
    "url",
    [
        "localhost:1883",
        "http://localhost",
        "mqtt://localhost:x",
        "mqtt://hub.example",
        "mqtt://localhost/a/+",
    ],
)
def test_bad_or_unencrypted_broker_url_is_refused(url):
    with pytest.raises(LinkError):
        parse_address(url)


def test_password_in_a_url_is_not_echoed():
    with pytest.raises(LinkError) as refusal:
        parse_address("mqtt://me:hunter2@localhost")
    assert "hunter2" not in str(refusal.value)
