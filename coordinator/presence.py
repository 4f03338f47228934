"""Which devices are there, which process speaks for each, and whether its frames are genuine."""

import logging
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection

from wire.address import Topics
from wire.errors import ProtocolError
from wire.frames import BUDGET_SPENT, PROTOCOL_VERSION, Frame, Kind
from wire.seal import PROCESS_ID_BYTES, TAG_BYTES, seal, unseal

log = logging.getLogger("sparsefleet.coordinator")

KeyOf = Callable[[str], bytes | None]  # None for a device that is not enrolled, or no longer


class Presence:
    """Without `key_of`, frames are not authenticated.

    While `keys_as_of` returns the same object, no key has changed.
    """

    def __init__(self, topics: Topics, key_of: KeyOf | None, keys_as_of: Callable[[], object]) -> None:
        self.present: set[str] = set()  # heard from, and not lost since
        self.newcomers: set[str] = set()  # heard for the first time, for the roster to take from
        self.restarted: set[str] = set()  # for the roster to take from
        self.disconnected: set[str] = set()  # said by the broker, and not heard from since
        self.busy: set[str] = set()  # still at a request, so that a welcome would have to wait
        self.spent: set[str] = set()  # have reached the run's `device_budget`
        self.heard_at: dict[str, float] = {}  # by the wall clock
        self.tag_bytes = TAG_BYTES if key_of else 0
        self._topics, self._key_of, self._keys_as_of = topics, key_of, keys_as_of
        self._revoked: tuple[object, int, frozenset[str]] = None, 0, frozenset()
        self._challenges: dict[str, tuple[int, int]] = {}
        self._processes: defaultdict[str, deque[bytes]] = defaultdict(lambda: deque([b""], maxlen=4))

    def seal(self, device: str, frame: Frame) -> bytes:
        return seal(frame, self._key(device), self._topics.down(device), self._processes[device][-1])

    def unseal(self, device: str, payload: bytes) -> Frame:
        key = self._key(device)
        return unseal(payload, key, self._topics.up(device), self._processes[device][-1])

    def heard(self, device: str) -> None:
        if device not in self.heard_at:
            self.newcomers.add(device)
        self.heard_at[device] = time.time()
        self.present.add(device)
        self.disconnected.discard(device)

    def gone(self, device: str, will: Frame) -> None:
        if will.data == self._processes[device][-1]:
            self.disconnected.add(device)
            if will.position == BUDGET_SPENT:
                self.spent.add(device)

    def hello(self, device: str, hello: Frame) -> tuple[bool, Frame | None]:
        """Whether another process now speaks for the device, and any frame to answer with."""
        if hello.position != PROTOCOL_VERSION:
            raise ProtocolError(
                f"it speaks protocol {hello.position}, and this coordinator {PROTOCOL_VERSION}"
            )
        if len(hello.data) != PROCESS_ID_BYTES:
            raise ProtocolError("it seems to use a bundle: start the coordinator with --fleet")
        processes = self._processes[device]
        if self._key_of and processes[-1] not in (b"", hello.data):
            # It could be a recording of an earlier process, so a restart must be proved afresh.
            challenge = self._challenges.setdefault(device, (secrets.randbits(32), secrets.randbits(32)))
            if (hello.session, hello.exchange) != challenge:
                return False, Frame(Kind.PROVE, *challenge, data=hello.data)
            del self._challenges[device]
        self.heard(device)
        (self.busy.add if hello.total else self.busy.discard)(device)
        if hello.data == processes[-1]:
            return False, None
        if processes[-1]:
            self.restarted.add(device)
        processes.append(hello.data)
        # Two boards with one id push each other off the broker in turn. The one that came first stays.
        if len(processes) == 4 and (processes[0], processes[1]) == (processes[2], processes[3]):
            log.warning("two boards use the id %s; the later one is told to stop", device)
            self.present.discard(device)
            processes.extend([b"", b"", hello.data])
            return True, Frame(Kind.TWIN, 0, data=hello.data)
        return True, None

    def is_revoked(self, device: str) -> bool:
        return self._key_of is not None and not self._key_of(device)

    def revoked_of(self, enrolled: Collection[str]) -> frozenset[str]:
        """`enrolled` may only grow from call to call."""
        if self._key_of:
            as_of, (earlier, count, _) = self._keys_as_of(), self._revoked
            if as_of is not earlier or count != len(enrolled):
                self._revoked = as_of, len(enrolled), frozenset(filter(self.is_revoked, enrolled))
        return self._revoked[2]

    def _key(self, device: str) -> bytes | None:
        key = self._key_of(device) if self._key_of else None
        if self._key_of and not key:
            raise ProtocolError("it is not enrolled in this fleet, or was revoked")
        return key
