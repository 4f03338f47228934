"""Mosquitto's configuration for a fleet's own broker."""

from coordinator.enrolment.record import Fleet, OwnBroker
from wire.address import is_loopback
from wire.transfer import CHUNK_BYTES

CONFIG, RULES = "mosquitto.conf", "access.acl"
MOST_PACKET_BYTES = CHUNK_BYTES + 1024  # a chunk with its topic, header and tag

_NOTICE = "# Written by `sparsefleet fleet`, which overwrites any edit."


def listen_address(fleet: Fleet) -> str | None:
    """None for every interface."""
    assert fleet.own
    host = fleet.address.host
    if fleet.own.listen or not is_loopback(host):
        return fleet.own.listen
    return "127.0.0.1" if host == "localhost" else host


def broker_files(fleet: Fleet) -> dict[str, str]:
    """By file name. Nothing for a fleet on someone else's broker."""
    if not (own := fleet.own):
        return {}
    return {
        CONFIG: _config(fleet),
        RULES: _rules(fleet, own),
        "ca.crt": own.authority.certificate,
        "broker.crt": own.server.certificate,
        "broker.key": own.server.key,
        "revoked.crl": own.revocation_list,
    }


def _config(fleet: Fleet) -> str:
    listener = f"{fleet.address.port} {listen_address(fleet) or ''}".strip()
    return f"""{_NOTICE}
# Paths are relative, so that the folder can move: start Mosquitto from here.

# Started by root, it would otherwise become a user who cannot read this folder. No effect for others.
user root
allow_anonymous false
acl_file {RULES}
persistence false
retain_available false
sys_interval 0
set_tcp_nodelay true
max_packet_size {MOST_PACKET_BYTES}
# Every board may send the coordinator a window of chunks at once.
max_queued_messages 10000
max_queued_bytes {256 * 1024 * 1024}
log_dest stderr
log_timestamp false

listener {listener}
tls_version tlsv1.3
cafile ca.crt
certfile broker.crt
keyfile broker.key
crlfile revoked.crl
require_certificate true
use_identity_as_username true
# Whatever id a client asks for, it gets its certificate's, so it cannot take over another's session.
use_username_as_clientid true
"""


def _rules(fleet: Fleet, own: OwnBroker) -> str:
    """Whoever is not listed may do nothing."""
    topics = fleet.address.topics
    everything, predictions = f"readwrite {topics.prefix}/#", f"read {topics.predictions('+')}"
    blocks = [
        f"user {credential.identity}\ntopic {predictions if role == 'dashboard' else everything}"
        for role, credential in own.roles.items()
    ]
    blocks += [
        f"user {board.credential.identity}\n"
        f"topic write {topics.up(name)}\ntopic write {topics.predictions(name)}\n"
        f"topic read {topics.down(name)}\ntopic read {topics.everyone}"
        for name, board in sorted(fleet.boards.items())
        if board.credential
    ]
    return "\n\n".join([_NOTICE, *blocks]) + "\n"
