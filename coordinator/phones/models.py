"""The shared model as a browser takes it: over HTTPS, and without a place in the fleet."""

import hashlib

import msgspec

from coordinator.phones.names import PHONES
from coordinator.service.core import Service
from coordinator.service.jobs import MOST_MEMORY_BYTES
from coordinator.store import jobs
from fleet_core.artifact.bundle import unpack_artifact


class Graphs(msgspec.Struct, frozen=True):
    """An artifact that has passed the coordinator's screening. Browsers have no xz."""

    format: int
    manifest: bytes  # JSON
    step: bytes
    infer: bytes


class Served(msgspec.Struct, frozen=True):
    format: int
    job: int
    version: int
    graphs_sha256: str  # says whether those that the phone holds are still the ones
    weights: bytes  # the shared ones, as little-endian float32


class Models:
    """Its methods run on the thread that owns the service, and return MessagePack."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._graphs: dict[int, bytes] = {}

    def served(self) -> bytes | None:
        """Of the newest job for phones that has promoted a model, or else of the newest."""
        runs = [run for run in self._service.jobs.fleet.runs.values() if PHONES in run.tags]
        if not runs:
            return None
        run = max(runs, key=lambda run: (run.versions.served_number > 0, run.job_id))
        digest = hashlib.sha256(self.graphs(run.job_id) or b"").hexdigest()
        weights = run.versions.served.astype("<f4").tobytes()
        return msgspec.msgpack.encode(Served(1, run.job_id, run.versions.served_number, digest, weights))

    def graphs(self, job_id: int) -> bytes | None:
        """None unless the job is for phones: every other model stays the operator's own."""
        runs = self._service.jobs.fleet.runs
        if job_id not in runs or PHONES not in runs[job_id].tags:
            return None
        if job_id not in self._graphs:
            artifact = unpack_artifact(jobs.part(self._service.store, job_id, "bundle"), MOST_MEMORY_BYTES)
            step, infer = artifact.graphs["step"], artifact.graphs["infer"]
            self._graphs = {job: held for job, held in self._graphs.items() if job in runs}
            self._graphs[job_id] = msgspec.msgpack.encode(
                Graphs(1, msgspec.json.encode(artifact.manifest), step, infer)
            )
        return self._graphs[job_id]
