"""Each job's artifact and weights on disk, so that a restart downloads nothing and needs no uplink."""

import contextlib
import hashlib
import logging
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import numpy as np

from fleet_core.arrays import Floats
from fleet_core.protocol.messages import Offer
from fleet_core.storage import write_durably

T = TypeVar("T")

log = logging.getLogger(__name__)


class StoredJob(msgspec.Struct, frozen=True):
    format: Literal[1]
    fleet_key: bytes  # job numbers begin again in another fleet
    offer: Offer
    bundle: bytes


class StoredWeights(msgspec.Struct, frozen=True):
    format: Literal[1]
    job_digest: bytes
    version: int
    served: bytes  # the fleet's model
    personal: bytes  # the weights that never leave, as training last left them
    adapted: bytes | None  # the fleet's model, fine-tuned here
    adapted_to_s: int | None  # the newest reading at that time


def pack(weights: Floats) -> bytes:
    return weights.astype("<f4").tobytes()


def unpack(data: bytes) -> Floats:
    return np.frombuffer(data, "<f4").astype(np.float32)


def digest_of(offer: Offer, fleet_key: bytes) -> bytes:
    return hashlib.sha256(fleet_key + offer.artifact_sha256 + str(offer.job_id).encode()).digest()


class Shelf:
    """Any thread may `put`; `write` does the writing, and tries again what a full disk refused."""

    def __init__(self, folder: Path) -> None:
        self.problem: str | None = None
        self._folder = folder
        self._unwritten: dict[str, StoredJob | StoredWeights | None] = {}
        self._lock = threading.Lock()

    def jobs(self) -> Iterator[tuple[StoredJob, StoredWeights | None]]:
        """What is damaged or from a newer release is passed over: the coordinator sends it again."""
        for path in sorted(self._folder.glob("*.job")):
            if job := _read(path, StoredJob):
                weights = _read(path.with_suffix(".weights"), StoredWeights)
                fits = weights and weights.job_digest == digest_of(job.offer, job.fleet_key)
                yield job, weights if fits else None

    def put(self, job_id: int, record: StoredJob | StoredWeights) -> None:
        with self._lock:
            self._unwritten[f"{job_id}.{'job' if isinstance(record, StoredJob) else 'weights'}"] = record

    def remove(self, job_id: int) -> None:
        with self._lock:
            self._unwritten |= dict.fromkeys([f"{job_id}.weights", f"{job_id}.job"])

    @property
    def behind(self) -> bool:
        return bool(self._unwritten)

    def write(self) -> None:
        with self._lock:
            due, self._unwritten = self._unwritten, {}
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for name, record in list(due.items()):
                if record is None:
                    (self._folder / name).unlink(missing_ok=True)
                else:
                    body = msgspec.msgpack.encode(record)
                    write_durably(self._folder / name, body + zlib.crc32(body).to_bytes(4))
                del due[name]
            self.problem = None
        except OSError as error:
            if not self.problem:
                log.error(
                    "%s: cannot store the model (%s); it is kept in memory", self._folder, error.strerror
                )
            self.problem = f"{self._folder}: {error.strerror}"
            for draft in self._folder.glob(".*.new"):  # it would hold the last free blocks
                with contextlib.suppress(OSError):
                    draft.unlink()
            with self._lock:
                self._unwritten = due | self._unwritten


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        data = path.read_bytes()
        if zlib.crc32(data[:-4]).to_bytes(4) != data[-4:]:
            raise ValueError("its checksum is wrong")
        return msgspec.msgpack.decode(data[:-4], type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        log.warning("%s: passed over, as damaged or from a newer release (%s)", path, error)
        return None
