"""One person's segments as the model's inputs: what they teach, how they are scored, and how new ones are named."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.intake.traces.cleaning import clean
from edge_agent.intake.traces.questions import moment, positions
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trace import MODES, Faults, Fixes
from edge_agent.tasks.examples import Examples, Measures, Parts, rows
from edge_agent.tasks.mode.habits import chances_of, habit_votes, twins
from edge_agent.tasks.mode.profiles import judged
from edge_agent.tasks.mode.segments import Segments, found_in
from edge_agent.tasks.task import Predict, Score
from fleet_core.arrays import Batch, Doubles, Floats, Indices
from fleet_core.artifact.manifest import Manifest

MOST_ANSWERED = 500
FEW_LABELS = 8.0  # a person with this many teaches half as much as one with thousands
UNAIDED = (
    0.25  # the share of a label's lesson that goes to the model without habits, from which habits are read
)
UNLABELLED_LESSON = 0.15
SURE = 0.98  # of a label that the person gave


@dataclass(frozen=True)
class Travels:
    labelled: Segments  # cut by the labels
    found: Segments  # cut without them
    recut: Segments  # the labelled trips, cut without them. They may be years older than the newest found
    tested: bool = False  # whether a simulation keeps this person out of training


@dataclass(frozen=True)
class Disclosure:
    confusion: Indices  # (true, said) of the labelled segments
    start_confusion: Indices
    right_s: float  # of the labelled time within found segments
    labelled_s: float


def inputs_for(features: Doubles) -> dict[str, NDArray[Any]]:
    return {**judged(features), "habits": np.zeros((len(features), 2, len(MODES)), np.float32)}


class ModeExamples(Examples):
    """The model has few weights and a person few labels, so votes are on the segments that they train on."""

    def __init__(self, travels: Travels, settings: TraceData, testing: bool) -> None:
        self.travels, self._settings, self._tested = travels, settings, testing and travels.tested
        labelled, found = travels.labelled, travels.found
        self._all = labelled + found[found.labelled_s.sum(axis=1) < np.diff(found.span_s)[:, 0] / 2]
        self._inputs, self._twins = inputs_for(self._all.features), twins(self._all, self._all)
        self._labels = slice(len(labelled))
        batch = {
            **rows(self._inputs, self._labels),
            "mode": np.eye(len(MODES), dtype=np.float32)[labelled.mode],
        }
        none = rows(batch, slice(0))
        super().__init__(Parts(none, none, batch) if self._tested else Parts(batch, batch, none))

    def measure(self, output: Floats, batch: Batch) -> Measures:
        return {"accuracy": output.argmax(axis=1) == batch["mode"].argmax(axis=1)}

    def error(self, output: Floats, batch: Batch) -> NDArray[Any]:
        """Brier's score, which one wrong label cannot swamp."""
        return np.asarray(((chances_of(output) - batch["mode"]) ** 2).sum(axis=1))

    def baselines(self, batch: Batch) -> Mapping[str, Floats]:
        votes = batch["votes"]
        walking = np.broadcast_to(np.eye(len(MODES), dtype=np.float32)[0], votes[:, 0].shape)
        return {"starting_point": votes.sum(axis=1), "speed_alone": votes[:, 0], "always_walk": walking}

    def score(self, predict: Predict, limit: int) -> Score | None:
        return super().score(lambda _: self._logits(predict)[-limit:], limit)

    def test(self, predict: Predict) -> Measures:
        return super().test(lambda _: self._logits(predict))

    def lessons(self, predict: Predict) -> Batch | None:
        """Rows whose `mode` is a target times its weight. A tested person gives none, with labels or without."""
        if self._tested or not len(self._all):
            return None
        aided, taught = self._aided(predict), self.parts.train["mode"] / (self.examples + FEW_LABELS)
        # Any segment, labelled or not, teaches the model to say of its sparse copy what it says of the whole.
        sparse = {**judged(self._all.sparse), "habits": aided["habits"]}
        guessed = chances_of(predict(aided)) * UNLABELLED_LESSON / (len(self._all) + FEW_LABELS)
        batches = [
            {**rows(aided, self._labels), "mode": (1 - UNAIDED) * taught},
            {**self.parts.train, "mode": UNAIDED * taught},
            {**sparse, "mode": guessed},
        ]
        return {name: np.concatenate([one[name] for one in batches], dtype=np.float32) for name in batches[0]}

    def predictions(self, predict: Predict) -> Mapping[str, ArrayLike]:
        if not self._tested:
            return {}
        names, chances, labelled = (
            np.array(MODES, object),
            chances_of(self._logits(predict)),
            self.travels.labelled,
        )
        return {
            **dict(zip(("start", "end"), _stamps(labelled).T, strict=True)),
            "mode": names[labelled.mode],
            "predicted": names[chances.argmax(axis=1)],
            **{f"p_{name}": own for name, own in zip(MODES, chances.round(6).T, strict=True)},
        }

    def disclose(self, predict: Predict, weights: Floats) -> Disclosure | None:
        if not self._tested:
            return None
        truth, found = self.parts.test["mode"], self.travels.recut
        outputs = self._logits(predict), self.baselines(self.parts.test)["starting_point"]
        ours, start = ((truth.T @ np.eye(len(MODES))[one.argmax(axis=1)]).astype(np.int64) for one in outputs)
        said = self._named(predict, found, by_labels=False).argmax(axis=1)
        return Disclosure(
            ours, start, found.labelled_s[np.arange(len(found)), said].sum(), found.labelled_s.sum()
        )

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        """For the question's `points`, or else for the newest segments in the device's own files."""
        segments, faults = self.travels.found, Faults()
        if question:
            degrees = positions(question.get("points"), "points")
            times = np.array(
                [moment(point.get("time"), "time", self._settings.timezone) for point in question["points"]]
            )
            fixes = Fixes(times[:, 0], degrees, offset_s=times[:, 1])
            segments = found_in(clean("asked", [fixes], TraceData(), faults), MOST_ANSWERED)
        chances = self._named(predict, segments, by_labels=True)
        return {
            "segments": [
                {
                    "start": str(start),
                    "end": str(end),
                    "mode": MODES[int(own.argmax())],
                    "probabilities": dict(zip(MODES, own.round(4).tolist(), strict=True)),
                }
                for (start, end), own in zip(_stamps(segments), chances, strict=True)
            ],
            "notes": faults.notes()
            + ([] if len(segments) else ["No stretch moves for a minute, with 4 points."]),
        }

    def _aided(self, predict: Predict) -> Batch:
        """All segments, with the habits that the model itself reads in them. No label goes into those."""
        chances = chances_of(predict(self._inputs))
        return {**self._inputs, "habits": habit_votes(len(chances), self._twins, chances)}

    def _logits(self, predict: Predict) -> Floats:
        return predict(rows(self._aided(predict), self._labels))

    def _named(self, predict: Predict, asked: Segments, by_labels: bool) -> Doubles:
        chances = chances_of(predict(self._inputs))
        if by_labels:
            known = slice(self.examples)
            chances[known] = SURE * self.parts.train["mode"] + (1 - SURE) * chances[known]
        habits = habit_votes(len(asked), twins(asked, self._all), chances)
        return chances_of(predict({**judged(asked.features), "habits": habits}))


def _stamps(segments: Segments) -> NDArray[np.str_]:
    return np.datetime_as_string(segments.span_s.astype(np.int64).astype("datetime64[s]"))
