"""One request and its reply, in chunks, over a link that may lose or repeat frames.

There is no I/O and no clock here: frames go in and frames come out. The coordinator's `Call` drives
all recovery. Nothing is sent again on a time-out. A poll queues behind the chunks before it, so its
answer names what was really lost, however slow the link is.
"""

import zlib

from wire.errors import ProtocolError
from wire.frames import Frame, Kind

CHUNK_BYTES = 64 * 1024
WINDOW_CHUNKS = 8
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
_CHECKSUM_BYTES = 4


def _checksum(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(_CHECKSUM_BYTES, "big")


def chunk_sizes(length: int) -> list[int]:
    """Of the data in the chunks of a message so long."""
    full_chunks, rest = divmod(length + _CHECKSUM_BYTES, CHUNK_BYTES)
    return [CHUNK_BYTES] * full_chunks + ([rest] if rest else [])


class Chunks:
    """Cuts each chunk when it is wanted, so that a message is held once however many are to get it."""

    def __init__(self, session: int, exchange: int, message: bytes) -> None:
        if (length := len(message)) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"a message of {length:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}")
        self._key, self._message, self._checksum = (session, exchange), message, _checksum(message)
        self.total = len(chunk_sizes(length))

    def window(self, first: int, count: int = WINDOW_CHUNKS) -> list[Frame]:
        return [self._chunk(position) for position in range(first, min(first + count, self.total))]

    def _chunk(self, position: int) -> Frame:
        start, length = position * CHUNK_BYTES, len(self._message)
        end = start + CHUNK_BYTES
        data = self._message[start:end] + self._checksum[max(start - length, 0) : max(end - length, 0)]
        return Frame(Kind.CHUNK, *self._key, position, self.total, data)


def split(session: int, exchange: int, message: bytes) -> list[Frame]:
    chunks = Chunks(session, exchange, message)
    return chunks.window(0, chunks.total)


class Assembly:
    """Collects the chunks of one message, in any order."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._chunks: dict[int, bytes] = {}
        self.held = 0  # chunks from the start, up to the first gap

    def add(self, frame: Frame) -> bytes | None:
        """Returns the message once it is whole."""
        most_chunks = (self._limit + _CHECKSUM_BYTES) // CHUNK_BYTES + 1
        if not frame.position < frame.total <= most_chunks or len(frame.data) > CHUNK_BYTES:
            raise ProtocolError(f"a chunk is malformed, or its message is over {self._limit:,} bytes")
        self._chunks[frame.position] = frame.data
        while self.held in self._chunks:
            self.held += 1
        if self.held < frame.total:
            return None
        whole = b"".join(self._chunks[position] for position in range(frame.total))
        self._chunks.clear()
        message = whole[:-_CHECKSUM_BYTES]
        if _checksum(message) != whole[-_CHECKSUM_BYTES:]:
            self.held = 0  # the next poll then asks for all of it again
            return None
        return message


class Call:
    """The coordinator's side of one exchange."""

    def __init__(
        self, session: int, exchange: int, request: bytes, reply_limit: int = MAX_MESSAGE_BYTES
    ) -> None:
        self._key = (session, exchange)
        self._chunks = Chunks(session, exchange, request)
        self._assembly = Assembly(reply_limit)
        self._window_end = WINDOW_CHUNKS
        # Changes whenever chunks are sent or asked for, so that an older poll's answer is not acted on.
        self._token = 0
        self.reply: bytes | None = None

    def start(self) -> list[Frame]:
        return self._send_from(0)

    def poll(self) -> Frame:
        return Frame(Kind.POLL, *self._key, total=self._token)

    def receive(self, frame: Frame) -> list[Frame]:
        if (frame.session, frame.exchange) != self._key or self.reply is not None:
            return []
        if frame.kind is Kind.CHUNK:
            self.reply = self._assembly.add(frame)
            window_is_over = self.reply is None and frame.position == self._window_end - 1
            return self._pull() if window_is_over else []
        if frame.total != self._token:
            return []
        if frame.kind is Kind.HAVE and frame.position < self._chunks.total:
            return self._send_from(frame.position)
        return self._pull() if frame.kind is Kind.READY else []

    def _send_from(self, first: int) -> list[Frame]:
        self._token = (self._token + 1) % 2**16
        is_last = first + WINDOW_CHUNKS >= self._chunks.total
        return self._chunks.window(first) + ([] if is_last else [self.poll()])

    def _pull(self) -> list[Frame]:
        self._token = (self._token + 1) % 2**16
        self._window_end = self._assembly.held + WINDOW_CHUNKS
        return [Frame(Kind.PULL, *self._key, position=self._assembly.held)]


class Responder:
    """The device's side: it hands each request over once, and keeps the reply until the next one.

    A request over `limit` is received but not stored, and handed over empty, so that it can be refused.
    """

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self.key = (0, 0)
        self._latest: dict[int, int] = {}  # exchange, by session
        self._assembly = Assembly()
        self._handed_over = False
        self._reply: list[Frame] = []

    def receive(self, frame: Frame) -> tuple[list[Frame], bytes | None]:
        """Returns the frames to send, and the request if this frame completed it."""
        key = (frame.session, frame.exchange)
        if key != self.key:
            if frame.exchange <= self._latest.get(frame.session, 0):  # late, or replayed
                return [], None
            self._latest[frame.session] = frame.exchange
            self.key, self._assembly, self._handed_over, self._reply = key, Assembly(), False, []
        if frame.kind is Kind.CHUNK and not self._handed_over:
            if (frame.total - 1) * CHUNK_BYTES > self._limit:
                frame = frame._replace(data=_checksum(b"") if frame.position == 0 else b"")
            request = self._assembly.add(frame)
            self._handed_over = request is not None
            return [], request
        if frame.kind is Kind.POLL:
            kind = Kind.READY if self._reply else Kind.HAVE
            return [Frame(kind, *key, self._assembly.held, frame.total)], None
        if frame.kind is Kind.PULL:
            return self._reply[frame.position : frame.position + WINDOW_CHUNKS], None
        return [], None

    def answer(self, reply: bytes) -> list[Frame]:
        self._reply = split(*self.key, reply)
        return self._reply[:WINDOW_CHUNKS]
