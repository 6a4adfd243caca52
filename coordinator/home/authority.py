"""The fleet's certificate authority.

Every certificate is valid from before 1970, so a board that boots with no clock accepts the coordinator. What
it trusts is the one authority that its token named. Devices' certificates are judged by the broker's clock.
"""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from coordinator.home import folder
from coordinator.home.settings import as_address
from fleet_core.errors import InputError

BEFORE_ANY_CLOCK = datetime(1969, 12, 30, tzinfo=UTC)
NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280's word for no expiry
REVOCATIONS_LIFE = timedelta(days=730)  # an expired list locks every device out
DAY_S = 86_400

PublicKey = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey  # P-256, as browsers know no Ed25519 certificates
    certificate: x509.Certificate

    @classmethod
    def found(cls, fleet: str) -> Self:
        key, name = new_key(), _named("Wayside authority", fleet)
        certificate = (
            _draft(name, name, key.public_key(), NEVER)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage(authority=True), critical=True)
        )
        return cls(key, certificate.sign(key, SHA256()))

    @classmethod
    def load(cls, home: folder.Home) -> Self:
        try:
            key = load_pem_private_key(home.read(folder.AUTHORITY_KEY).encode(), None)
            certificate = x509.load_pem_x509_certificate(home.read(folder.AUTHORITY).encode())
            if (
                not isinstance(key, ec.EllipticCurvePrivateKey)
                or key.public_key() != certificate.public_key()
            ):
                raise ValueError
        except (ValueError, TypeError):
            raise InputError(
                f"{home / folder.AUTHORITY_KEY}: the authority is damaged. Restore a backup"
            ) from None
        return cls(key, certificate)

    def issue(
        self, name: str, key: PublicKey, expires_at: float, hosts: Sequence[str] = ()
    ) -> x509.Certificate:
        """For a server if it has `hosts`, else for a client, so that no device can pose as the coordinator."""
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        certificate = (
            _draft(_named(name), self.certificate.subject, key, datetime.fromtimestamp(expires_at, UTC))
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage(authority=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(self._identifier, critical=False)
        )
        if hosts:
            certificate = certificate.add_extension(alternative_names(hosts), critical=False)
        return certificate.sign(self.key, SHA256())

    def revocations(
        self, revoked_at: Mapping[int, float], issued: datetime
    ) -> x509.CertificateRevocationList:
        """`revoked_at` is by serial number."""
        entries = [
            x509.RevokedCertificateBuilder(
                serial, datetime.fromtimestamp(at, UTC).replace(tzinfo=None)
            ).build()
            for serial, at in revoked_at.items()
        ]
        return (
            x509.CertificateRevocationListBuilder(revoked_certificates=entries)
            .issuer_name(self.certificate.subject)
            .last_update(issued)
            .next_update(issued + REVOCATIONS_LIFE)
            .add_extension(self._identifier, critical=False)
            .add_extension(x509.CRLNumber(int(issued.timestamp())), critical=False)
            .sign(self.key, SHA256())
        )

    def secret_for(self, purpose: str) -> str:
        """The same after a restore, with no file of its own to lose."""
        return hmac.new(pem(self.key), purpose.encode(), "sha256").hexdigest()

    @property
    def _identifier(self) -> x509.AuthorityKeyIdentifier:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())


def renewal_due(expires_at: float, life_days: float, now: float) -> bool:
    """Early, so that a long outage still ends with a valid certificate."""
    return expires_at - now < life_days * DAY_S * 2 / 3


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def pem(item: ec.EllipticCurvePrivateKey | x509.Certificate | x509.CertificateRevocationList) -> bytes:
    if isinstance(item, ec.EllipticCurvePrivateKey):
        return item.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return item.public_bytes(Encoding.PEM)


def alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(
        [x509.IPAddress(address) if (address := as_address(host)) else x509.DNSName(host) for host in hosts]
    )


def _named(name: str, fleet: str | None = None) -> x509.Name:
    unit = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, fleet)] if fleet else []
    return x509.Name([*unit, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(subject: x509.Name, issuer: x509.Name, key: PublicKey, until: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(BEFORE_ANY_CLOCK)
        .not_valid_after(until)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _usage(authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
