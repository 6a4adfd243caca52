"""A party's name and signing key within one fleet."""

from dataclasses import dataclass, field
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

COORDINATOR = "coordinator"


@dataclass(frozen=True)
class Identity:
    fleet: str
    name: str
    secret: bytes = field(
        default_factory=lambda: Ed25519PrivateKey.generate().private_bytes_raw(), repr=False
    )

    @property
    def signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.secret)

    @property
    def public_key(self) -> bytes:
        return self.signer.public_key().public_bytes_raw()

    @property
    def private_pem(self) -> bytes:
        """The key as TLS libraries read it."""
        return self.signer.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    @classmethod
    def from_pem(cls, fleet: str, name: str, pem: bytes) -> Self:
        """Raises ValueError unless `pem` holds an Ed25519 key."""
        key = load_pem_private_key(pem, None)
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError("not an Ed25519 key")
        return cls(fleet, name, key.private_bytes_raw())
