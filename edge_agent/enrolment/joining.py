"""Trades a one-time token for a certificate, and renews it. Nothing here reads the date."""

import logging
import ssl
import time
from pathlib import Path

from msgspec.structs import replace

from edge_agent.enrolment.credentials import (
    CREDENTIALS_FILE,
    Credentials,
    Membership,
    load_credentials,
    save_credentials,
)
from fleet_core.errors import InputError
from fleet_core.identity import enrolment as e
from fleet_core.identity.https import Remote, trusting
from fleet_core.identity.keys import Identity
from fleet_core.storage import write_durably

APPLICANT_FILE = "applicant.pem"

log = logging.getLogger(__name__)


def enrol(token: str, state_dir: Path) -> Credentials:
    """Safe to repeat after a crash: the key is stored first, and a token stays good for the key that used it.

    Raises `Unreachable`, a kind of InputError, where trying again later may help.
    """
    parsed = e.Token.parse(token)
    if (state_dir / CREDENTIALS_FILE).exists():
        held = load_credentials(state_dir)
        if e.fingerprint(held.membership.authority) != parsed.authority_sha256:
            raise InputError(
                f"{state_dir}: already enrolled in another fleet, {held.identity.fleet}. Choose another folder"
            )
    authority = _fetch_authority(parsed)
    try:
        applicant = _applicant(state_dir)
        proof = applicant.signer.sign(e.claim(parsed.secret))
        grant = Remote(parsed.host, parsed.port, trusting(authority)).call(
            "POST", e.ENROL_PATH, e.Grant, e.Application(parsed.secret, applicant.public_key, proof)
        )
        save_credentials(state_dir, applicant, Membership(parsed.host, parsed.port, authority, grant))
        (state_dir / APPLICANT_FILE).unlink()
    except OSError as error:
        raise InputError(
            f"{state_dir}: cannot write there ({error.strerror}). Choose another folder"
        ) from None
    return load_credentials(state_dir)


def keep_fresh(state_dir: Path, credentials: Credentials) -> None:
    """Asks for a new certificate on the first call, then every few days. The next connection uses it."""
    membership, identity = credentials.membership, credentials.identity
    if time.monotonic() - credentials.asked_at < membership.grant.ask_every_s:
        return
    renewal = e.Renewal(identity.name, identity.signer.sign(e.claim(identity.name)))
    try:
        remote = Remote(membership.host, membership.api_port, trusting(membership.authority))
        grant = remote.call("POST", e.RENEW_PATH, e.Grant, renewal)
        if grant != membership.grant:
            renewed = replace(membership, grant=grant)
            save_credentials(state_dir, identity, renewed)
            if credentials.broker.tls:
                credentials.broker.tls.load_cert_chain(state_dir / CREDENTIALS_FILE)
            credentials.membership, credentials.broker.nodes[:] = renewed, grant.brokers
    except (InputError, OSError) as error:
        log.warning("cannot renew the certificate yet: %s", error)
    else:
        credentials.asked_at = time.monotonic()


def _fetch_authority(token: e.Token) -> str:
    """Over a connection that nobody vouches for yet, so nothing is sent and only the digest is believed."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    offered = Remote(token.host, token.port, unchecked).call("GET", e.AUTHORITY_PATH, e.Anchor).authority
    try:
        authority = ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(offered))  # one certificate, no more
        if e.fingerprint(authority) == token.authority_sha256:
            return authority
    except ValueError:
        pass
    raise InputError(
        f"{token.host}:{token.port}: not the fleet that made this token. Get a new one with `wayside fleet enroll`"
    )


def _applicant(state_dir: Path) -> Identity:
    """The key, which has no fleet or name until the coordinator answers."""
    path = state_dir / APPLICANT_FILE
    try:
        return Identity.from_pem("", "", path.read_bytes())
    except (FileNotFoundError, ValueError):
        applicant = Identity("", "")
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_durably(path, applicant.private_pem)
    return applicant
