"""A party's training state on disk, so that a step is applied once and its noise is drawn once.

No party is ever more than one step ahead of another, so each keeps its last two states.
"""

from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from edge_agent.training.engine import TrainState
from fleet_core.arrays import Ints
from fleet_core.errors import InputError
from fleet_core.storage import write_durably


class Stored(msgspec.Struct):
    format: Literal[1]
    plan: bytes  # its digest
    cases: bytes = b""  # a digest of the examples and their order
    states: dict[int, bytes] = {}  # weights and moments, by the steps taken
    uploads: dict[int, bytes] = {}  # by step
    finished: bool = False


class Progress:
    def __init__(self, path: Path, plan: bytes, start: TrainState) -> None:
        self.path, self._vectors = path, 1 + len(start.moments)
        self.stored = Stored(1, plan, states={0: _packed(start)})
        if path.exists():
            try:
                self.stored = msgspec.msgpack.decode(path.read_bytes(), type=Stored)
            except (OSError, msgspec.MsgspecError) as error:
                raise InputError(
                    f"{path}: damaged, or from a newer Wayside ({error}). Submit a new job"
                ) from None
        if self.stored.plan != plan:
            raise InputError(
                f"{path}: this job was begun under another plan. Give that one, or submit a new job"
            )

    def state_at(self, steps: int) -> TrainState:
        weights, *moments = np.frombuffer(self.stored.states[steps], "<f4").reshape(self._vectors, -1).copy()
        return TrainState(weights, tuple(moments), steps)

    @property
    def final(self) -> TrainState | None:
        return self.state_at(max(self.stored.states)) if self.stored.finished else None

    def upload_for(self, step: int) -> Ints | None:
        """What was sent, or was about to be, when this step was first tried."""
        held = self.stored.uploads.get(step)
        return None if held is None else np.frombuffer(held, "<i4").astype(np.int32)

    def keep_upload(self, step: int, values: Ints) -> None:
        recent = {at: held for at, held in self.stored.uploads.items() if at >= step - 1}
        self.stored.uploads = recent | {step: values.astype("<i4").tobytes()}
        self.save()

    def commit(self, state: TrainState) -> None:
        before = state.steps - 1
        self.stored.states = {before: self.stored.states[before], state.steps: _packed(state)}
        self.stored.finished = False
        self.save()

    def finish(self, state: TrainState) -> None:
        self.stored.states[state.steps], self.stored.finished = _packed(state), True
        self.save()

    def save(self) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            write_durably(self.path, msgspec.msgpack.encode(self.stored))
        except OSError as error:
            raise InputError(
                f"{self.path}: {error.strerror}. Free some space, and start the parties again"
            ) from None


def progress_file(state: Path, job_id: int) -> Path:
    return state / "vertical" / f"job-{job_id}.msgpack"


def _packed(state: TrainState) -> bytes:
    return np.stack([state.weights, *state.moments]).astype("<f4").tobytes()
