"""Keeps the folder's derived files current: certificates, the revocation list and the broker's configuration."""

import contextlib
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from coordinator.broker.configuration import access_list, configuration
from coordinator.cluster.rabbitmq import node_files, node_folder
from coordinator.home import folder
from coordinator.home.authority import DAY_S, Authority, alternative_names, new_key, pem, renewal_due
from coordinator.store.devices import Revocations
from fleet_core.identity.keys import COORDINATOR
from fleet_core.storage import write_durably

REISSUE_AFTER = timedelta(days=30)
CLOCK_SLACK = timedelta(hours=1)


def renew_files(home: folder.Home, authority: Authority, revoked: Revocations, now: float) -> bool:
    """Whether any file changed. It writes nothing otherwise, so a coordinator can start on a full disk."""
    settings = home.settings
    hosts = list(dict.fromkeys([settings.host, settings.local_host, "localhost"]))
    changes = [
        _certify(home, folder.SERVER, authority, "Wayside server", hosts, now),
        _certify(home, folder.CLIENT, authority, COORDINATOR, (), now),
        _list_revoked(home / folder.REVOCATIONS, authority, revoked.serials, now),
        _write(home / folder.BROKER_ACCESS, access_list(settings.fleet, revoked.names)),
        _write(home / folder.BROKER_CONFIGURATION, configuration(home)),
    ]
    for number, (host, _) in enumerate(settings.cluster.nodes, 1):
        place = node_folder(home, number)
        place.mkdir(parents=True, exist_ok=True)
        changes.append(_certify(home, str(place / folder.SERVER), authority, "Wayside broker", [host], now))
        changes += [_write(place / name, text) for name, text in node_files(home, authority, number).items()]
    for name in (folder.OPERATOR_TOKEN, folder.VIEWER_TOKEN):
        if not (home / name).exists():
            _write(home / name, secrets.token_urlsafe(32) + "\n")
    return any(changes)


def _certify(
    home: folder.Home, file: str, authority: Authority, name: str, hosts: Sequence[str], now: float
) -> bool:
    days = home.settings.certificate_days
    with contextlib.suppress(FileNotFoundError, ValueError, x509.ExtensionNotFound):
        held = x509.load_pem_x509_certificate((home / file).read_bytes())
        moved = hosts and (
            held.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            != alternative_names(hosts)
        )
        if not moved and not renewal_due(held.not_valid_after_utc.timestamp(), days, now):
            return False
    key = new_key()
    write_durably(
        home / file, pem(key) + pem(authority.issue(name, key.public_key(), now + days * DAY_S, hosts))
    )
    return True


def _list_revoked(path: Path, authority: Authority, serials: Mapping[int, float], now: float) -> bool:
    present = datetime.fromtimestamp(now, UTC)
    issued = present - CLOCK_SLACK
    with contextlib.suppress(FileNotFoundError, ValueError):
        held = x509.load_pem_x509_crl(path.read_bytes())
        if timedelta() <= present - held.last_update_utc < REISSUE_AFTER:
            if {entry.serial_number for entry in held} == serials.keys():
                return False
            # Of two lists issued in the same second, OpenSSL keeps the first.
            issued = max(issued, held.last_update_utc + timedelta(seconds=1))
    write_durably(path, pem(authority.revocations(serials, issued)))
    return True


def _write(path: Path, text: str) -> bool:
    if path.exists() and path.read_bytes() == text.encode():
        return False
    write_durably(path, text.encode())
    return True
