"""One person's records as arrays for one artifact: what they train on, how they are scored, and how they answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.tasks.task import Predict, Score
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError

HELD_OUT = 0.1  # of the examples, for validation, and as many again for the test
MOST_ROWS_ASKED = 10_000

Measures = Mapping[str, NDArray[Any]]
"""Each metric's value for each example. A report gives their means over all people's examples."""


def size(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


def rows(batch: Batch, which: slice | NDArray[Any]) -> Batch:
    return {name: array[which] for name, array in batch.items()}


@dataclass(frozen=True)
class Parts:
    """Arrays by the names of the model's inputs and targets, oldest first. Other names may ride along."""

    train: Batch
    validation: Batch
    test: Batch  # empty on a live device

    @classmethod
    def in_order(cls, batch: Batch, testing: bool) -> "Parts":
        """80/10/10 in time, or 90/10 where nothing is tested."""
        count = size(batch)
        tested = int((1 - HELD_OUT) * count) if testing else count
        trained = int((1 - (1 + testing) * HELD_OUT) * count)
        cuts = slice(trained), slice(trained, tested), slice(tested, count)
        return cls(*(rows(batch, cut) for cut in cuts))


class Examples(ABC):
    """Subclasses give `measure`, and override whatever else is particular to their task."""

    subjects = 1

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    @abstractmethod
    def measure(self, output: Floats, batch: Batch) -> Measures:
        """Scores the model's output for a batch."""

    def error(self, output: Floats, batch: Batch) -> NDArray[Any]:
        """What votes and fine-tuning lower, for each example, and never negative. By default the first measure."""
        return next(iter(self.measure(output, batch).values()))

    def baselines(self, batch: Batch) -> Mapping[str, Floats]:
        """The outputs of simple rules that need no model. Votes compare a candidate with the first."""
        return {}

    @property
    def examples(self) -> int:
        return size(self.parts.train)

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return rows(self.parts.train, rng.integers(self.examples, size=count))

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        return rows(self.parts.train, rng.permutation(self.examples)[:each])

    def score(self, predict: Predict, limit: int) -> Score | None:
        batch = rows(self.parts.validation, slice(-limit, None))
        if not size(batch):
            return None
        error = float(np.mean(self.error(predict(batch), batch)))
        simple = next(iter(self.baselines(batch).values()), None)
        return Score(error, error if simple is None else float(np.mean(self.error(simple, batch))))

    def test(self, predict: Predict) -> Measures:
        """In a simulation: the model on the test part."""
        batch = self.parts.test
        return self.measure(predict(batch), batch) if size(batch) else {}

    def test_baselines(self) -> Mapping[str, Measures]:
        """In a simulation: the simple rules on the test part."""
        batch = self.parts.test
        outputs = self.baselines(batch) if size(batch) else {}
        return {name: self.measure(output, batch) for name, output in outputs.items()}

    def predictions(self, predict: Predict) -> Mapping[str, ArrayLike]:
        """In a simulation: this person's rows of `--predictions`, by column."""
        count = size(self.parts.test)
        if not count:
            return {}
        output = predict(self.parts.test).reshape(count, -1)
        names = ["output"] if output.shape[1] == 1 else [f"output_{n + 1}" for n in range(output.shape[1])]
        return {"example": np.arange(1, count + 1), **dict(zip(names, output.T, strict=True))}

    def disclose(self, predict: Predict, weights: Floats) -> object:
        """In a simulation: anything else that the report needs. No real device sends it."""
        return None

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        """On a live device: JSON for JSON. By default the question holds rows of the model's inputs, by name."""
        batch = {}
        for port in manifest.inputs:
            try:
                batch[port.name] = np.asarray(question[port.name], port.dtype).reshape(-1, *port.shape)
            except (KeyError, TypeError, ValueError, OverflowError):
                raise InputError(
                    f"give {port.name!r} as a list of rows of shape {list(port.shape)}"
                ) from None
            if not np.isfinite(batch[port.name]).all() or len(batch[port.name]) > MOST_ROWS_ASKED:
                raise InputError(f"give {port.name!r} as at most {MOST_ROWS_ASKED:,} rows of finite numbers")
        return {"output": predict(batch).tolist()}
