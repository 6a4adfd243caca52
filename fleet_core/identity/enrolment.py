"""What a device and the coordinator exchange to enrol the device, and later to renew its certificate."""

import base64
import hashlib
import ssl
from typing import Annotated, Self

import msgspec
from msgspec import Meta

from fleet_core.errors import InputError

TOKEN_PREFIX = "wayside1."
AUTHORITY_PATH = "/v1/authority"
ENROL_PATH = "/v1/enrolments"
RENEW_PATH = "/v1/renewals"
MOST_BROKERS = 16

Port = Annotated[int, Meta(ge=1, le=65_535)]
Signature = Annotated[bytes, Meta(min_length=64, max_length=64)]
Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
Secret = Annotated[bytes, Meta(min_length=16, max_length=16)]


class Token(msgspec.Struct, frozen=True, array_like=True):
    """Says where the coordinator is and how to know it, so a device needs nothing else to join."""

    host: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9.:-]{1,253}\Z")]
    port: Port
    authority_sha256: Digest
    secret: Secret

    def __str__(self) -> str:
        return TOKEN_PREFIX + base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        try:
            if not text.startswith(TOKEN_PREFIX):
                raise ValueError
            return msgspec.msgpack.decode(
                base64.urlsafe_b64decode(text[len(TOKEN_PREFIX) :] + "=="), type=cls
            )
        except (ValueError, msgspec.MsgspecError):
            raise InputError(
                f"not a whole token. Copy all of the word that begins with {TOKEN_PREFIX!r} "
                "from `wayside fleet enroll`"
            ) from None


class Anchor(msgspec.Struct, frozen=True):
    """The fleet's authority. A device believes it only if it matches the digest in its token."""

    authority: str  # PEM


class Application(msgspec.Struct, frozen=True):
    secret: Secret
    public_key: Digest  # Ed25519. The private half stays on the device
    proof: Signature  # of `claim(secret)`


class Renewal(msgspec.Struct, frozen=True):
    """Rests on the device's key and not its certificate, which may have run out while it was switched off."""

    name: Annotated[str, Meta(max_length=64)]
    proof: Signature  # of `claim(name)`. A replay yields only a certificate for the same key


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    fleet: str
    name: str
    certificate: str  # PEM
    coordinator_key: Digest
    broker_port: Port
    ask_every_s: float  # for a new certificate. The coordinator's clock decides when one is due
    # A cluster's nodes, in the order to try them. Without any, the broker is on the coordinator's host.
    brokers: Annotated[tuple[tuple[str, Port], ...], Meta(max_length=MOST_BROKERS)] = ()


def claim(subject: bytes | str) -> bytes:
    """What a device signs to show that it holds its key. No frame and no TLS handshake begins this way."""
    return msgspec.msgpack.encode(("wayside enrolment", subject))


def fingerprint(certificate_pem: str) -> bytes:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate_pem)).digest()
