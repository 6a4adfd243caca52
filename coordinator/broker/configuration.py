"""Mosquitto's configuration and access list."""

import pwd
from collections.abc import Iterable

from coordinator.home import folder
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import MAX_FRAME_BYTES

HEADING = f"# Written by Wayside from {folder.SETTINGS}. Changes made here are overwritten."
PACKET_ROOM_BYTES = 1024  # for a topic and MQTT's own header


def configuration(home: folder.Home) -> str:
    settings = home.settings
    phones = 0 if settings.phones.enrolment == "off" else settings.phones.connections
    return f"""{HEADING}
{_user(home)}
log_dest stderr

# Wayside acknowledges and resends by itself, so the broker need keep nothing.
persistence false
persistent_client_expiration 1d
retain_available false

# Without this a round trip takes 88 ms even on loopback.
set_tcp_nodelay true

# By default Mosquitto acknowledges, then drops, whatever comes after 1,000 queued messages.
max_queued_messages 200000
max_queued_bytes 268435456
max_inflight_messages 200
max_packet_size {MAX_FRAME_BYTES + PACKET_ROOM_BYTES}

allow_anonymous false
acl_file {home / folder.BROKER_ACCESS}

listener {settings.broker_port} {settings.listen_on}
max_connections {settings.limits.devices + phones + 100}
tls_version tlsv1.3
cafile {home / folder.AUTHORITY}
certfile {home / folder.SERVER}
keyfile {home / folder.SERVER}
crlfile {home / folder.REVOCATIONS}
require_certificate true
use_identity_as_username true

# Otherwise any device could evict another by taking its client id.
use_username_as_clientid true
"""


def access_list(fleet: str, revoked: Iterable[str]) -> str:
    """The revocation list stops new connections only. These denials also stop those that are open."""
    denials = "".join(f"\nuser {name}\ntopic deny #\n" for name in sorted(revoked))
    return f"""{HEADING}
pattern write {fleet}/up/%u
pattern read {fleet}/down/%u

user {COORDINATOR}
topic read {fleet}/up/+
topic write {fleet}/down/+
{denials}"""


def _user(home: folder.Home) -> str:
    """Started by root, Mosquitto would become the user `mosquitto`, who cannot read this folder."""
    try:
        return f"user {pwd.getpwuid(home.path.stat().st_uid).pw_name}"
    except KeyError:
        return ""
