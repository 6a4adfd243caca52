"""A party's name and signing key within one fleet."""

from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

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
