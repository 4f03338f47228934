"""A device's secure sums in one run, one at a time."""

from collections.abc import Sequence

import numpy as np

from edge_client.secure.contribution import Contribution
from edge_client.secure.pledges import Pledge, Pledges
from edge_client.secure.policy import Policy
from edge_client.work import Outcome
from learn.model import Model
from wire.errors import ProtocolError
from wire.messages import SecureWork, Welcome
from wire.secure.identity import OPEN_AUTHORITY, Peers, issue
from wire.secure.messages import (
    UNUSABLE,
    Confirm,
    Confirmed,
    Deal,
    Dealt,
    Masked,
    MaskInput,
    SecureAnswer,
    Unmask,
    names_digest,
)
from wire.secure.party import Party


class Member:
    def __init__(self, name: str, welcome: Welcome, records: int, policy: Policy, pledges: Pledges) -> None:
        self._welcome, self._records, self._minimum, self._pledges = welcome, records, policy.minimum, pledges
        self._peers = Peers(name, welcome.run, policy.credentials or issue(OPEN_AUTHORITY, name))
        self.card = self._peers.card
        self._contribution: Contribution | None = None
        self._party: Party | None = None

    def hold(
        self, work: SecureWork, models: Sequence[Model], outcome: Outcome, rounding: np.random.Generator
    ) -> None:
        """Ends any earlier sum."""
        self._party = self._contribution = None
        self._contribution = Contribution(self._welcome, work, models, outcome, self._records)
        self._rounding = rounding

    def answer(self, request: Deal | MaskInput | Confirm | Unmask) -> SecureAnswer:
        if isinstance(request, Deal):
            return self.deal(request)
        party, contribution = self._party, self._contribution
        # Whatever fails ends the sum: nothing may go out after a pledge that could not be written.
        self._party = None
        if not (party and contribution):
            raise ProtocolError("this device is in no secure sum")
        if isinstance(request, Unmask):
            self._contribution = None
            return party.unmask(request)
        answer = (
            self._mask(party, contribution, request)
            if isinstance(request, MaskInput)
            else self._confirm(party, contribution, request)
        )
        self._party = party
        return answer

    def deal(self, request: Deal) -> Dealt:
        self._party = None
        if not self._contribution:
            raise ProtocolError("this device holds no result to sum")
        pledged = self._pledged(self._contribution)
        self._party = Party(self._peers, request, self._contribution.question, self._minimum)
        return Dealt(self._party.key, self._party.sealed, pledge=pledged)

    def _pledged(self, contribution: Contribution) -> bytes:
        """The digest of the only devices that it may be summed with, or nothing if it is new."""
        pledges = self._pledges.on(contribution.subjects)
        if len(pledges) > 1 or any(pledge.manner != contribution.manner for pledge in pledges):
            return UNUSABLE
        return pledges.pop().devices if pledges else b""

    def _mask(self, party: Party, contribution: Contribution, request: MaskInput) -> Masked:
        """The others can unmask it without this device, so the pledge is on disk before the input leaves."""
        members = party.members_of(request)
        devices, pledged = names_digest(members), self._pledged(contribution)
        if pledged and not (pledged == devices and request.exact):
            raise ProtocolError("this result was in a sum before, and may go only into that very sum again")
        masked = party.mask(
            request, contribution.encode(request.encoding, max(len(members), 1), self._rounding)
        )
        self._pledges.make(
            Pledge(devices, contribution.manner), contribution.subjects, contribution.reference
        )
        return masked

    def _confirm(self, party: Party, contribution: Contribution, request: Confirm) -> Confirmed:
        confirmed = party.confirm(request)
        self._pledges.make(Pledge(names_digest(party.survivors), contribution.manner), contribution.subjects)
        return confirmed
