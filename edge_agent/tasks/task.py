"""What the rounds need from a task. They know nothing else about it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from fleet_core.arrays import Batch, Floats

Predict = Callable[[Batch], Floats]

# Beside a staged model's inputs, for each example:
KEYS = "keys"  # what it is aligned on with other devices' examples
FRESH = "fresh"  # whether most of its records have arrived


@dataclass(frozen=True)
class Score:
    """Mean errors on a device's newest held-out records: a model's, and the task's simple baseline's."""

    error: float
    baseline_error: float


class LocalData(Protocol):
    """One device's records, prepared for one artifact."""

    @property
    def examples(self) -> int:
        """How many training examples there are."""

    @property
    def subjects(self) -> int:
        """How many sensors or people the records describe."""

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        """`count` training examples, drawn at random."""

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        """At most `each` training examples of every subject, each built from that subject's records alone."""

    def score(self, predict: Predict, limit: int) -> Score | None:
        """Errors on at most `limit` held-out examples, the same ones on every call. None if there are none."""


@dataclass(frozen=True)
class Signals:
    """What has happened in a device's records since it last trained."""

    new_s: float = 0.0  # of time with new records
    drift: float = 0.0  # their lasting departure from the usual, as a share
    congested_share: float = 0.0  # the most subjects that were in an unusual jam at one time


@runtime_checkable
class GrowingData(Protocol):
    """Local data that a live stream adds to."""

    def refresh(self) -> None:
        """Takes in what has arrived. Called on the training thread, before each update."""

    def signals(self) -> Signals:
        """Since the last refresh."""
