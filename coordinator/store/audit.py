"""The audit log. Each entry is written in the transaction of the change that it describes."""

from coordinator.api.records import AuditEntry
from coordinator.store.database import Store

OPERATOR = "operator"


def note(store: Store, at: float, actor: str, action: str, subject: object, detail: str = "") -> None:
    store.execute(
        "INSERT INTO audit VALUES ((SELECT coalesce(max(id), 0) + 1 FROM audit), ?, ?, ?, ?, ?)",
        at,
        actor,
        action,
        str(subject),
        detail,
    )


def latest(store: Store, limit: int, before: int | None = None) -> list[AuditEntry]:
    """Newest first."""
    query = "SELECT * FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?"
    return store.records(AuditEntry, query, 2**62 if before is None else before, limit)


def prune(store: Store, keep: int) -> None:
    store.execute("DELETE FROM audit WHERE id <= (SELECT max(id) FROM audit) - ?", max(keep, 1))
