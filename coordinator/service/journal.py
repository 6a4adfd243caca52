"""Gathers what jobs report, and stores it with their checkpoints in one transaction."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import msgspec
import structlog

from coordinator.rounds import events
from coordinator.rounds.checkpoint import progress_of, promises_of
from coordinator.rounds.run import JobRun
from coordinator.store import audit, history, jobs
from coordinator.store.database import Store
from coordinator.store.jobs import JobRow
from fleet_core.arrays import pack_weights
from fleet_core.identity.keys import COORDINATOR

MILESTONES = (events.RoundClosed, events.TrialClosed, events.RolledBack, events.Finished)

log = structlog.get_logger()


class Journal:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._pending: defaultdict[int, list[events.JobEvent]] = defaultdict(list)
        self._promised: dict[int, tuple[int, int]] = {}
        self._quarantined: dict[int, dict[str, str]] = {}

    def record(self, event: events.JobEvent) -> None:
        if isinstance(event, events.Declined):
            log.info("declined", job=event.job_id, device=event.device, reason=event.reason)
        else:
            self._pending[event.job_id].append(event)

    def follow(self, run: JobRun) -> None:
        """Takes the run as it is now to be the run as it is stored."""
        self._promised[run.job_id] = _promised(run)
        self._quarantined[run.job_id] = dict(run.referee.quarantined)

    def commit(self, runs: Mapping[int, JobRun], rows: dict[int, JobRow]) -> list[events.JobEvent]:
        """Returns what it stored. If it raises StoreUnwritable, all is still pending."""
        changed = [
            run
            for run in runs.values()
            if run.job_id in self._pending or _promised(run) != self._promised[run.job_id]
        ]
        if not changed:
            return []
        with self._store.transaction():
            updated = [self._write(run, rows[run.job_id]) for run in changed]
        stored = [event for run in changed for event in self._pending.pop(run.job_id, ())]
        for run, row in zip(changed, updated, strict=True):
            rows[run.job_id] = row
            self.follow(run)
        for event in stored:
            if isinstance(event, MILESTONES):
                plain = {k: v for k, v in msgspec.structs.asdict(event).items() if isinstance(v, int | float)}
                log.info(type(event).__name__, **plain)
        return stored

    def checkpoint(self, run: JobRun, whole: bool) -> None:
        jobs.save_part(self._store, run.job_id, "promises", msgspec.msgpack.encode(promises_of(run)))
        if whole:
            jobs.save_part(self._store, run.job_id, "progress", msgspec.msgpack.encode(progress_of(run)))

    def _write(self, run: JobRun, row: JobRow) -> JobRow:
        pending, versions = self._pending.get(run.job_id, []), run.versions
        row = msgspec.structs.replace(
            row, round=run.round, version=versions.number, served=versions.served_number
        )
        for event in pending:
            self._write_event(event, run, row)
        milestone = any(isinstance(event, MILESTONES) for event in pending)
        if milestone or _promised(run) != self._promised[run.job_id]:
            self.checkpoint(run, whole=milestone)
            self._note_quarantine(run)
            jobs.update(self._store, row)
        return row

    def _write_event(self, event: events.JobEvent, run: JobRun, row: JobRow) -> None:
        store, now = self._store, self._clock()
        match event:
            case events.SurvivorsFixed():
                history.add_survivors(store, event)
            case events.RoundClosed():
                history.add_round(store, event, row, now)
            case events.TrialClosed():
                history.add_trial(store, event, now)
                if event.promoted:
                    weights = pack_weights(run.versions.served)
                    history.add_model(store, row.id, event.version, event.round, weights, now)
                    audit.note(store, now, COORDINATOR, "job.promote", row.id, f"version {event.version}")
            case events.RolledBack():
                history.withdraw_models_after(store, row.id, event.served)
                detail = f"from version {event.left} to {event.served}"
                audit.note(store, now, audit.OPERATOR, "job.rollback", row.id, detail)
            case events.Finished():
                row.state = "stopped" if event.stopped else "finished"
                actor, action = (audit.OPERATOR, "job.stop") if event.stopped else (COORDINATOR, "job.finish")
                audit.note(store, now, actor, action, row.id, f"after {event.rounds} rounds")

    def _note_quarantine(self, run: JobRun) -> None:
        before, after = self._quarantined[run.job_id], run.referee.quarantined
        for name in sorted(before.keys() ^ after.keys()):
            action = "device.quarantine" if name in after else "device.release"
            detail = f"job {run.job_id}: {after.get(name, 'trusted again')}"
            audit.note(self._store, self._clock(), COORDINATOR, action, name, detail)


def _promised(run: JobRun) -> tuple[int, int]:
    """Changes whenever a ticket or an invitation to vote is about to leave."""
    return run.cohorts.issued, run.promotions.held
