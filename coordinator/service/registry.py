"""The fleet's devices: invited with a token, enrolled with a key, renewed, and revoked."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Callable

import structlog
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec.structs import asdict, replace

from coordinator.api.records import Invitation
from coordinator.api.requests import Invite, Placement
from coordinator.cluster.settings import NO_DOTS
from coordinator.home.authority import DAY_S, Authority, pem, renewal_due
from coordinator.home.settings import CoordinatorSettings
from coordinator.phones.names import PHONES, is_phone
from coordinator.service.refusals import Conflict, Forbidden, NotFound, nearest
from coordinator.store import audit, devices
from coordinator.store.database import Store
from coordinator.store.devices import CertificateRow, DeviceRow
from fleet_core.errors import InputError
from fleet_core.identity import enrolment as e

ASKS_PER_LIFE = 12  # how often a device asks for a new certificate in the life of one
NEW_TOKEN = "Get a new one with `wayside fleet enroll`"

log = structlog.get_logger()


class Registry:
    def __init__(
        self,
        store: Store,
        settings: CoordinatorSettings,
        authority: Authority,
        coordinator_key: bytes,
        clock: Callable[[], float],
    ) -> None:
        self.devices: dict[str, DeviceRow] = {}
        self.tags: dict[str, tuple[str, ...]] = {}
        self.districts: dict[str, str] = {}
        self.anchor = e.Anchor(pem(authority.certificate).decode())
        self._store, self._settings, self._authority = store, settings, authority
        self._coordinator_key, self._clock = coordinator_key, clock
        self._remember(*devices.load(store).values())
        dotted = [
            name for name, row in self.devices.items() if "." in name and (row.public_key or row.token_sha256)
        ]
        if dotted and settings.cluster.brokers:
            raise InputError(
                f"{len(dotted)} devices have a dot in their name, as {dotted[0]} does, and {NO_DOTS}. "
                "Leave out cluster.brokers until you have revoked them and enrolled them under other names"
            )

    def find(self, name: str) -> DeviceRow:
        if name not in self.devices:
            advice = nearest(name, self.devices, "`wayside fleet status` lists them")
            raise NotFound(f"there is no device {name!r}. {advice}")
        return self.devices[name]

    def invite(self, invite: Invite) -> list[Invitation]:
        """All or none. Inviting a name again voids its earlier token."""
        self._check_names([one.name for one in invite.devices])
        now, settings = self._clock(), self._settings
        expires_at, pin = now + invite.valid_days * DAY_S, e.fingerprint(self.anchor.authority)
        rows, invitations = [], []
        for one in invite.devices:
            token = e.Token(settings.host, settings.api_port, pin, secrets.token_bytes(16))
            row = self.devices.get(one.name, DeviceRow(one.name))
            given = {key: value for key, value in asdict(one).items() if value not in (None, ())}
            rows.append(
                replace(row, **given, token_sha256=_digest(token.secret), token_expires_at=expires_at)
            )
            invitations.append(Invitation(name=one.name, token=str(token), expires_at=expires_at))
        with self._store.transaction():
            for row in rows:
                self._save(row, audit.OPERATOR, "device.invite")
        self._remember(*rows)
        return invitations

    def enrol(self, application: e.Application) -> e.Grant:
        check_proof(application.public_key, application.proof, application.secret)
        name = devices.name_for_token(self._store, _digest(application.secret))
        if name is None:
            raise Forbidden(f"this token is unknown, or has been replaced or revoked. {NEW_TOKEN}")
        row, now = self.devices[name], self._clock()
        if row.public_key == application.public_key:  # it never heard our answer
            return self._grant(row)
        if row.public_key:
            log.warning("a used token was presented again", device=name)
            raise Forbidden(f"this token has already been used. {NEW_TOKEN}")
        if now >= (row.token_expires_at or 0):
            raise Forbidden(f"this token has expired. {NEW_TOKEN}")
        row = replace(row, public_key=application.public_key, enrolled_at=now, revoked_at=None)
        with self._store.transaction():
            self._save(row, name, "device.enrol", f"key {application.public_key.hex()}")
            self._certify(row)
        self._remember(row)
        return self._grant(row)

    def renew(self, renewal: e.Renewal) -> e.Grant:
        # With a certificate, a phone could go round the limits on its way to the broker.
        row = None if is_phone(renewal.name) else self.devices.get(renewal.name)
        check_proof(row.public_key if row else None, renewal.proof, renewal.name)
        return self._grant(self.devices[renewal.name])

    def add_phone(self, name: str, public_key: bytes) -> None:
        """Phones come and go unaudited, or strangers could push the operator's actions out of the log."""
        row = DeviceRow(name, (PHONES,), public_key=public_key, enrolled_at=self._clock())
        with self._store.transaction():
            devices.save(self._store, row)
        self._remember(row)

    def remove_phones(self, names: list[str]) -> None:
        with self._store.transaction():
            for name in names:
                self._store.execute("DELETE FROM devices WHERE name = ?", name)
        for name in names:
            del self.devices[name], self.tags[name]
            self.districts.pop(name, None)

    def revoke(self, name: str) -> None:
        row, now = self.find(name), self._clock()
        row = replace(row, public_key=None, token_sha256=None, revoked_at=row.revoked_at or now)
        with self._store.transaction():
            self._save(row, audit.OPERATOR, "device.revoke")
            devices.revoke_certificates(self._store, name, now)
        self._remember(row)

    def place(self, name: str, placement: Placement) -> None:
        row = replace(self.find(name), **asdict(placement))
        with self._store.transaction():
            self._save(row, audit.OPERATOR, "device.place", f"tags {list(row.tags)}, district {row.district}")
        self._remember(row)

    def _check_names(self, names: list[str]) -> None:
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"the name {name!r} is given {count} times. Give each device its own")
            if self._settings.cluster.brokers and "." in name:
                raise InputError(f"the name {name!r} has a dot, and {NO_DOTS}. Use a hyphen")
            if is_phone(name):
                raise InputError(f"names like {name!r} are kept for travellers' phones. Choose another")
            if name in self.devices and self.devices[name].public_key:
                raise Conflict(
                    f"{name} is already enrolled. To replace it, first `wayside fleet revoke {name}`"
                )
        boards = {name for name in self.devices if not is_phone(name)}
        if len(boards.union(names)) > (most := self._settings.limits.devices):
            raise Conflict(f"the fleet would have over {most} devices. Raise limits.devices")

    def _grant(self, row: DeviceRow) -> e.Grant:
        settings = self._settings
        held = devices.newest_certificate(self._store, row.name)
        if held is None or renewal_due(held.expires_at, settings.certificate_days, self._clock()):
            with self._store.transaction():
                held = self._certify(row)
                audit.note(self._store, self._clock(), row.name, "device.renew", row.name)
        every_s = settings.certificate_days * DAY_S / ASKS_PER_LIFE
        reach = settings.broker_port, every_s, tuple(settings.cluster.nodes_for(row.name))
        return e.Grant(settings.fleet, row.name, held.pem, self._coordinator_key, *reach)

    def _certify(self, row: DeviceRow) -> CertificateRow:
        expires_at = self._clock() + self._settings.certificate_days * DAY_S
        key = Ed25519PublicKey.from_public_bytes(row.public_key or b"")
        certificate = self._authority.issue(row.name, key, expires_at)
        issued = CertificateRow(pem(certificate).decode(), expires_at)
        devices.add_certificate(self._store, row.name, certificate.serial_number, issued)
        return issued

    def _save(self, row: DeviceRow, actor: str, action: str, detail: str = "") -> None:
        devices.save(self._store, row)
        audit.note(self._store, self._clock(), actor, action, row.name, detail)

    def _remember(self, *rows: DeviceRow) -> None:
        for row in rows:
            self.devices[row.name], self.tags[row.name] = row, row.tags
            self.districts.pop(row.name, None)
            if row.district:
                self.districts[row.name] = row.district


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def check_proof(public_key: bytes | None, proof: bytes, subject: bytes | str) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(public_key or b"").verify(proof, e.claim(subject))
    except (InvalidSignature, ValueError):
        raise Forbidden(
            "this key is not an enrolled device's, or has been revoked. Enrol the device again"
        ) from None
