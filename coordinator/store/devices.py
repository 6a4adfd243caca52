"""Devices, their one-time tokens and their certificates."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from coordinator.store.database import Store


class DeviceRow(msgspec.Struct, frozen=True):
    name: str
    tags: tuple[str, ...] = ()
    district: str | None = None
    lat: float | None = None
    lon: float | None = None
    token_sha256: bytes | None = None
    token_expires_at: float | None = None
    public_key: bytes | None = None  # None until the token is used, and again once revoked
    enrolled_at: float | None = None
    revoked_at: float | None = None  # stays until another board enrols under the name
    heard_at: float | None = None


class CertificateRow(msgspec.Struct, frozen=True):
    pem: str
    expires_at: float


@dataclass(frozen=True)
class Revocations:
    names: list[str]
    serials: Mapping[int, float]  # with the time of each revocation


def load(store: Store) -> dict[str, DeviceRow]:
    rows = store.rows("SELECT * FROM devices ORDER BY name")
    for row in rows:
        row["tags"] = tuple(msgspec.json.decode(row["tags"]))
    return {row["name"]: DeviceRow(**row) for row in rows}


def save(store: Store, device: DeviceRow) -> None:
    row = msgspec.structs.asdict(device) | {"tags": msgspec.json.encode(device.tags).decode()}
    store.execute(
        f"INSERT INTO devices ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) ON CONFLICT (name) DO "
        f"UPDATE SET {', '.join(f'{column} = excluded.{column}' for column in row)}",
        *row.values(),
    )


def name_for_token(store: Store, sha256: bytes) -> str | None:
    name: str | None = store.value("SELECT name FROM devices WHERE token_sha256 = ?", sha256)
    return name


def void_tokens(store: Store) -> None:
    store.execute("UPDATE devices SET token_expires_at = 0 WHERE public_key IS NULL")


def note_heard(store: Store, heard_at: Mapping[str, float]) -> None:
    for name, at in heard_at.items():
        store.execute("UPDATE devices SET heard_at = ? WHERE name = ?", at, name)


def add_certificate(store: Store, device: str, serial: int, certificate: CertificateRow) -> None:
    values = f"{serial:x}", device, certificate.pem, certificate.expires_at
    store.execute("INSERT INTO certificates VALUES (?, ?, ?, ?, NULL)", *values)


def newest_certificate(store: Store, device: str) -> CertificateRow | None:
    query = (
        "SELECT * FROM certificates WHERE device = ? AND revoked_at IS NULL ORDER BY expires_at DESC LIMIT 1"
    )
    return next(iter(store.records(CertificateRow, query, device)), None)


def revoke_certificates(store: Store, device: str, now: float) -> None:
    store.execute(
        "UPDATE certificates SET revoked_at = ? WHERE device = ? AND revoked_at IS NULL", now, device
    )


def revocations(store: Store, now: float) -> Revocations:
    names = store.rows("SELECT name FROM devices WHERE revoked_at IS NOT NULL")
    listed = store.rows(
        "SELECT serial, revoked_at FROM certificates WHERE revoked_at IS NOT NULL AND expires_at > ?", now
    )
    return Revocations(
        [row["name"] for row in names], {int(row["serial"], 16): row["revoked_at"] for row in listed}
    )


def prune(store: Store, now: float) -> None:
    store.execute("DELETE FROM certificates WHERE expires_at < ?", now)
