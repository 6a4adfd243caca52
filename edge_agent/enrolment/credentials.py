"""A device's key, certificate and fleet, in one file so that a power cut cannot part them.

The file is a line of JSON followed by PEM blocks. TLS libraries skip what comes before the first block.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fleet_core.errors import InputError
from fleet_core.identity.enrolment import Grant
from fleet_core.identity.https import trusting
from fleet_core.identity.keys import Identity
from fleet_core.storage import write_durably
from fleet_core.transport.mqtt import Broker

FORMAT = 1
CREDENTIALS_FILE = "credentials.pem"


class Membership(msgspec.Struct, frozen=True):
    host: str
    api_port: int
    authority: str  # PEM
    grant: Grant
    format: int = FORMAT


@dataclass
class Credentials:
    identity: Identity
    coordinator_key: bytes
    broker: Broker
    membership: Membership
    asked_at: float = -math.inf  # for a new certificate, on the monotonic clock: the date may be wrong


def save_credentials(state_dir: Path, identity: Identity, membership: Membership) -> None:
    # Escaped, so that the certificates quoted in the JSON cannot be taken for blocks of the file itself.
    heading = msgspec.json.encode(membership).replace(b"-----", rb"\u002d----")
    blocks = identity.private_pem + membership.grant.certificate.encode()
    write_durably(state_dir / CREDENTIALS_FILE, heading + b"\n" + blocks)


def load_credentials(state_dir: Path) -> Credentials:
    path = state_dir / CREDENTIALS_FILE
    try:
        heading, _, blocks = path.read_bytes().partition(b"\n")
        membership = msgspec.json.decode(heading, type=Membership)
        if membership.format > FORMAT:
            raise InputError(f"{path}: written by a newer Wayside. Upgrade this one")
        grant = membership.grant
        identity = Identity.from_pem(grant.fleet, grant.name, blocks)
        tls = trusting(membership.authority)
        tls.load_cert_chain(path)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{state_dir}: this device is not enrolled. Run `wayside agent enroll TOKEN` with a token from "
            "`wayside fleet enroll`"
        ) from None
    except PermissionError:
        raise InputError(f"{path}: permission denied. Run as the user who enrolled the device") from None
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(f"{path}: damaged ({error}). Remove it and enrol the device again") from None
    broker = Broker(membership.host, grant.broker_port, tls, nodes=list(grant.brokers))
    return Credentials(identity, grant.coordinator_key, broker, membership)
