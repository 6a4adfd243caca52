"""The fleet's jobs: taken in, brought back from the store, stopped, rolled back, and at last forgotten."""

import dataclasses
from collections.abc import Callable

import msgspec
import numpy as np

from coordinator.api.requests import Alarm, Plan, Submission
from coordinator.home.settings import CoordinatorSettings
from coordinator.phones.names import PHONES, check_fit_for_phones
from coordinator.rounds import checkpoint
from coordinator.rounds.events import Finished
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.pacing import epsilon_spent
from coordinator.rounds.run import JobRun
from coordinator.service.journal import Journal
from coordinator.service.refusals import Conflict, NotFound, nearest
from coordinator.service.registry import Registry
from coordinator.store import audit, history, jobs
from coordinator.store.database import Store
from coordinator.store.jobs import JobRow
from fleet_core.arrays import unpack_weights
from fleet_core.artifact.bundle import unpack_artifact
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError, ProtocolError
from fleet_core.lockstep.admission import check_job
from fleet_core.protocol.messages import Alert

MOST_MEMORY_BYTES = 4 << 30  # that a model may ask of a device; each device has its own, lower limit
MOST_BYTES_PER_VALUE = 4  # in an upload: the widest ring


class Jobs:
    def __init__(
        self, store: Store, settings: CoordinatorSettings, registry: Registry, clock: Callable[[], float]
    ) -> None:
        self.fleet = Fleet()
        self.fleet.tags = registry.tags
        self.rows: dict[int, JobRow] = {}
        self._store, self._settings, self._registry, self._clock = store, settings, registry, clock
        self._journal = Journal(store, clock)
        self.load()

    def load(self) -> None:
        """Forgets all that is not in the store."""
        self.rows = jobs.load(self._store)
        self.fleet.runs = {row.id: self._resume(row) for row in self.rows.values() if not self._replaced(row)}

    def commit(self) -> None:
        stored = self._journal.commit(self.fleet.runs, self.rows)
        if any(isinstance(event, Finished) for event in stored):
            # They stay for one more turn if they have just ended, so that their last messages go out.
            ended = {event.job_id for event in stored if isinstance(event, Finished)}
            for job_id in [
                one for one in self.fleet.runs if one not in ended and self._replaced(self.rows[one])
            ]:
                del self.fleet.runs[job_id]

    def find(self, job_id: int) -> JobRow:
        if job_id not in self.rows:
            raise NotFound(f"there is no job {job_id}. `wayside job status` lists them")
        return self.rows[job_id]

    def epsilon_spent(self, row: JobRow) -> float | None:
        """None without noise."""
        if not row.plan.job.privacy.noised:
            return None
        if run := self.fleet.runs.get(row.id):
            return epsilon_spent(run.job, run.pacing.spent, run.promotions.held)
        promises = self._promises(row)
        return epsilon_spent(row.plan.job, promises.spent, promises.trials)

    def submit(self, submission: Submission) -> int:
        artifact = _artifact(submission.bundle, submission.weights)
        self._check(submission.plan, artifact)
        store, now = self._store, self._clock()
        row = JobRow(jobs.next_id(store), submission.plan, now)
        run = self._new_run(row, artifact)
        with store.transaction():
            jobs.add(store, row)
            jobs.save_part(store, row.id, "bundle", submission.bundle)
            history.add_model(store, row.id, 0, 0, submission.weights, now)
            self._journal.checkpoint(run, whole=True)
            audit.note(store, now, audit.OPERATOR, "job.submit", row.id, row.plan.name)
        self.rows[row.id] = row
        self._journal.follow(run)
        self.fleet.start(run)
        return row.id

    def stop(self, job_id: int) -> None:
        self.fleet.post(self._running(job_id).finish(stopped=True))

    def roll_back(self, job_id: int, version: int | None) -> None:
        row = self.find(job_id)
        if job_id not in self.fleet.runs:
            raise Conflict(
                f"job {job_id} is out of service, as a later job has replaced it. Roll that one back with --to 0"
            )
        if version is None and (version := history.model_before(self._store, row)) is None:
            raise Conflict(f"job {job_id} has no model earlier than the one in service")
        weights = history.weights(self._store, job_id, version)
        if weights is None:
            raise NotFound(
                f"job {job_id} has no promoted version {version}. `wayside job status {job_id}` lists them"
            )
        self.fleet.post(self.fleet.runs[job_id].roll_back(version, unpack_weights(weights)))

    def alert(self, job_id: int, alarm: Alarm) -> int:
        run, registry = self._running(job_id), self._registry
        self._check_known("tag", alarm.tags, {tag for tags in registry.tags.values() for tag in tags})
        self._check_known("district", alarm.districts, set(registry.districts.values()))
        names = [
            name
            for name in run.holdings
            if (not alarm.tags or not set(alarm.tags).isdisjoint(registry.tags[name]))
            and (not alarm.districts or registry.districts.get(name) in alarm.districts)
        ]
        with self._store.transaction():
            audit.note(self._store, self._clock(), audit.OPERATOR, "job.alert", job_id, alarm.reason)
        self.fleet.post([(name, Alert(job_id, alarm.reason)) for name in names])
        return len(names)

    def prune(self) -> None:
        keep = self._settings.keep
        forgotten = [job_id for job_id in self.rows if job_id not in self.fleet.runs][: -keep.jobs]
        with self._store.transaction():
            for job_id in forgotten:
                jobs.remove(self._store, job_id)
            for job_id in self.fleet.runs:
                jobs.update(self._store, self.rows[job_id])
                history.prune(self._store, self.rows[job_id], keep, self._clock())
        for job_id in forgotten:
            del self.rows[job_id]

    def _running(self, job_id: int) -> JobRun:
        if (state := self.find(job_id).state) != "running":
            raise Conflict(f"job {job_id} has already {state}")
        return self.fleet.runs[job_id]

    def _check(self, plan: Plan, artifact: Artifact) -> None:
        job, manifest, limits = plan.job, artifact.manifest, self._settings.limits
        if manifest.task and manifest.task != job.task:
            raise InputError(
                f"the artifact is for {manifest.task}, and the job for {job.task}. Change the task"
            )
        check_job(job, manifest)
        if job.privacy.unit == "subject" and "clipped" not in artifact.graphs:
            raise InputError("privacy.unit = subject needs an artifact exported with --per-example")
        if MOST_BYTES_PER_VALUE * manifest.shared * job.compression.keep > 0.95 * (limits.message_mib << 20):
            raise InputError(
                f"an upload could pass {limits.message_mib} MiB. Lower compression.keep, or raise limits.message_mib"
            )
        known = {tag for tags in self._registry.tags.values() for tag in tags}
        if PHONES in plan.tags and self._settings.phones.enrolment != "off":
            check_fit_for_phones(job)
            known.add(PHONES)  # the job may come before the first phone
        self._check_known("tag", plan.tags, known)
        running = [row for row in self.rows.values() if row.state == "running"]
        if twin := next((row for row in running if row.plan.name == plan.name), None):
            raise Conflict(
                f"job {twin.id} is already running as {plan.name!r}. Stop it, or give another --name"
            )
        if len(running) >= limits.running_jobs:
            raise Conflict(f"{len(running)} jobs are running, which is the limit. Stop one")

    @staticmethod
    def _check_known(kind: str, given: tuple[str, ...], known: set[str]) -> None:
        for word in given:
            if word not in known:
                advice = nearest(word, known, "`wayside fleet status` lists them")
                raise InputError(f"no device has the {kind} {word!r}. {advice}")

    def _replaced(self, row: JobRow) -> bool:
        """Whether a later job, now ended, serves the same task on every device that this one was for."""
        return row.state != "running" and any(
            later.id > row.id
            and later.state != "running"
            and later.plan.job.task == row.plan.job.task
            and (later.served or not row.served)
            and (not later.plan.tags or (row.plan.tags and set(row.plan.tags) <= set(later.plan.tags)))
            and (PHONES in later.plan.tags or PHONES not in row.plan.tags)
            for later in self.rows.values()
        )

    def _new_run(self, row: JobRow, artifact: Artifact) -> JobRun:
        run = JobRun(row.id, row.plan.job, artifact, self._journal.record)
        run.tags, run.continuous = frozenset(row.plan.tags), row.plan.continuous
        run.promotions.districts, run.cohorts.dispatch = self._registry.districts, self.fleet.dispatch
        return run

    def _promises(self, row: JobRow) -> checkpoint.Promises:
        return msgspec.msgpack.decode(jobs.part(self._store, row.id, "promises"), type=checkpoint.Promises)

    def _resume(self, row: JobRow) -> JobRun:
        store = self._store
        run = self._new_run(
            row, _artifact(jobs.part(store, row.id, "bundle"), history.weights(store, row.id, 0))
        )
        progress = msgspec.msgpack.decode(jobs.part(store, row.id, "progress"), type=checkpoint.Progress)
        checkpoint.resume(run, self._promises(row), progress, row.floor)
        self._journal.follow(run)
        return run


def _artifact(bundle: bytes, shared: bytes | None) -> Artifact:
    try:
        artifact = unpack_artifact(bundle, MOST_MEMORY_BYTES)
    except ProtocolError as error:
        raise InputError(f"{error}. Export it again") from None
    count = artifact.manifest.shared
    if not shared or len(shared) != 4 * count or not np.isfinite(weights := unpack_weights(shared)).all():
        raise InputError(
            f"the artifact needs {count} finite shared weights, and at least one. Export it again"
        )
    return dataclasses.replace(artifact, weights=np.concatenate([weights, artifact.weights[count:]]))
