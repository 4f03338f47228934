"""What enrolment gives a board, so that its peers can tell it from the coordinator's inventions."""

from dataclasses import dataclass, field

from wire.secure.messages import Key, Signature


@dataclass(frozen=True, kw_only=True)
class Credentials:
    key: Key = field(repr=False)  # private, Ed25519
    certificate: Signature  # the authority's, over the board's name and public key
    authority: Key  # public
