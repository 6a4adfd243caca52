"""Jobs: what was asked for, how far each has come, and the checkpoint from which it resumes."""

from typing import Literal

import msgspec

from coordinator.api.records import JobState
from coordinator.api.requests import Plan
from coordinator.store.database import Store
from fleet_core.job.spec import ERA

# After a restore, nobody knows which numbers were given out since the backup. They leap to what the clock allows
# at these rates, which no coordinator reaches: the API takes one job a second, and an era is a million numbers.
JOB_IDS_PER_S = 5
ERAS_PER_S = 10
JOB_BURST = 20

PartKind = Literal["bundle", "promises", "progress"]


class JobRow(msgspec.Struct):
    id: int
    plan: Plan
    submitted_at: float
    state: JobState = "running"
    round: int = 0
    version: int = 0
    served: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    floor: int = 0  # its next version and cohort numbers lie above this


def next_id(store: Store) -> int:
    return int(store.value("SELECT last_job_id + 1 FROM fleet"))


def add(store: Store, job: JobRow) -> None:
    store.execute("UPDATE fleet SET last_job_id = ?", job.id)
    plan = msgspec.msgpack.encode(job.plan)  # not JSON, which cannot say that epsilon is infinite
    store.execute(
        "INSERT INTO jobs (id, plan, submitted_at) VALUES (?, ?, ?)", job.id, plan, job.submitted_at
    )


def update(store: Store, job: JobRow) -> None:
    store.execute(
        "UPDATE jobs SET state = ?, round = ?, version = ?, served = ?, bytes_up = ?, bytes_down = ? WHERE id = ?",
        *(job.state, job.round, job.version, job.served, job.bytes_up, job.bytes_down, job.id),
    )


def load(store: Store) -> dict[int, JobRow]:
    rows = store.rows("SELECT * FROM jobs ORDER BY id")
    for row in rows:
        row["plan"] = msgspec.msgpack.decode(row["plan"], type=Plan)
    return {row["id"]: JobRow(**row) for row in rows}


def remove(store: Store, job_id: int) -> None:
    store.execute("DELETE FROM jobs WHERE id = ?", job_id)


def save_part(store: Store, job_id: int, kind: PartKind, data: bytes) -> None:
    store.execute(
        "INSERT INTO parts VALUES (?, ?, ?) ON CONFLICT (job_id, kind) DO UPDATE SET data = excluded.data",
        job_id,
        kind,
        data,
    )


def part(store: Store, job_id: int, kind: PartKind) -> bytes:
    return bytes(store.value("SELECT data FROM parts WHERE job_id = ? AND kind = ?", job_id, kind))


def leap_ahead(store: Store, now: float) -> None:
    """For a store that was just restored, which is always a file."""
    store.execute(
        "UPDATE fleet SET last_job_id = ? + max(last_job_id, CAST((? - founded_at) * ? AS INTEGER))",
        *(JOB_BURST, now, JOB_IDS_PER_S),
    )
    store.execute(
        "UPDATE jobs SET floor = ?1 * (1 + max(floor / ?1, version / ?1, CAST((?2 - submitted_at) * ?3 AS INTEGER)))",
        *(ERA, now, ERAS_PER_S),
    )
