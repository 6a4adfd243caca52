"""What a job has done: its rounds, trials, promoted models and survivor sets. Each write may be repeated."""

import msgspec

from coordinator.api.records import ModelView, RoundView
from coordinator.home.settings import Keep
from coordinator.rounds.events import RoundClosed, SurvivorsFixed, TrialClosed
from coordinator.store.database import Store
from coordinator.store.jobs import JobRow

DAY_S = 86_400
SURVIVOR_SETS = 20_000  # of each job: several rounds of the largest fleet


def add_round(store: Store, closed: RoundClosed, job: JobRow, at: float) -> None:
    counts = closed.contributors, closed.accepted, closed.rejected, closed.abandoned
    store.execute(
        "INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        *(job.id, closed.round, at, closed.version, *counts, job.bytes_up, job.bytes_down),
    )


def add_trial(store: Store, closed: TrialClosed, at: float) -> None:
    verdict = msgspec.msgpack.encode(closed)
    store.execute(
        "INSERT INTO trials VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        closed.job_id,
        closed.round,
        at,
        verdict,
    )


def add_model(store: Store, job_id: int, version: int, round_: int, weights: bytes, at: float) -> None:
    store.execute(
        "INSERT INTO models VALUES (?, ?, ?, ?, 0, ?) ON CONFLICT DO NOTHING",
        job_id,
        version,
        round_,
        at,
        weights,
    )


def add_survivors(store: Store, fixed: SurvivorsFixed) -> None:
    names = " ".join(fixed.survivors)
    store.execute(
        "INSERT INTO survivors VALUES (?, ?, ?) ON CONFLICT DO NOTHING", fixed.job_id, fixed.cohort, names
    )


def withdraw_models_after(store: Store, job_id: int, version: int) -> None:
    store.execute(
        "UPDATE models SET withdrawn = CASE WHEN version > ?2 THEN 1 ELSE 0 END WHERE job_id = ?1 AND version >= ?2",
        job_id,
        version,
    )


def rounds(store: Store, job_id: int, limit: int) -> list[RoundView]:
    query = "SELECT * FROM rounds WHERE job_id = ? ORDER BY round DESC LIMIT ?"
    return store.records(RoundView, query, job_id, limit)[::-1]


def trials(store: Store, job_id: int, limit: int) -> list[tuple[float, TrialClosed]]:
    rows = store.rows("SELECT * FROM trials WHERE job_id = ? ORDER BY round DESC LIMIT ?", job_id, limit)
    return [(row["at"], msgspec.msgpack.decode(row["verdict"], type=TrialClosed)) for row in reversed(rows)]


def models(store: Store, job: JobRow) -> list[ModelView]:
    query = (
        "SELECT version, round, at, version = ? AS in_service FROM models WHERE job_id = ? ORDER BY version"
    )
    return store.records(ModelView, query, job.served, job.id)


def weights(store: Store, job_id: int, version: int) -> bytes | None:
    data: bytes | None = store.value(
        "SELECT weights FROM models WHERE job_id = ? AND version = ?", job_id, version
    )
    return data


def model_before(store: Store, job: JobRow) -> int | None:
    """The last one in service before the present one, passing over any that were rolled back."""
    query = "SELECT max(version) FROM models WHERE job_id = ? AND version < ? AND withdrawn = 0"
    version: int | None = store.value(query, job.id, job.served)
    return version


def prune(store: Store, job: JobRow, keep: Keep, now: float) -> None:
    for table, key, count in (
        ("rounds", "round", keep.rounds),
        ("trials", "round", keep.rounds),
        ("survivors", "cohort", SURVIVOR_SETS),
    ):
        store.execute(
            f"DELETE FROM {table} WHERE job_id = ?1 AND {key} <= "
            f"(SELECT {key} FROM {table} WHERE job_id = ?1 ORDER BY {key} DESC LIMIT 1 OFFSET ?2)",
            *(job.id, count),
        )
    store.execute(
        f"""DELETE FROM models WHERE job_id = ?1 AND version NOT IN (0, ?2)
        AND version NOT IN (SELECT version FROM models WHERE job_id = ?1 ORDER BY version DESC LIMIT ?3)
        AND version NOT IN (
            SELECT max(version) FROM models WHERE job_id = ?1 AND at > ?4 GROUP BY CAST(at / {DAY_S} AS INTEGER)
        )""",
        *(job.id, job.served, keep.models, now - keep.model_days * DAY_S),
    )
