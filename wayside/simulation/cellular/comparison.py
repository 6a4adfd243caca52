"""The baselines of map matching: what each may train on, and its scores on the same test trips.

Every method is tested on the test trips of people with two cards. A method for one operator matches each
such trip twice, once from either operator's records, and both count.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from edge_agent.tasks.map_matching.folder import Study
from edge_agent.tasks.map_matching.hmm import Hmm, HmmSettings, tune_hmm
from edge_agent.tasks.map_matching.matcher import Matcher, Model
from edge_agent.tasks.map_matching.scoring import Scores, joined, score
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.training import Schedule, train_unsplit
from edge_agent.tasks.map_matching.trips import Part, Trip, in_part
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from model_export.catalog import build_artifact
from wayside.simulation.cellular.augmentation import augmented

OURS = "map-matching-gru"
TUNING_TRIPS = 150


def train(
    streets: Streets,
    trips: Sequence[Trip],
    name: str,
    schedule: Schedule,
    seed: int,
    source: str = "cellular",
) -> Model:
    """Exports a built-in model, and trains it with all these trips in one place."""
    whole = _export(name, "whole", source, seed)
    return train_unsplit(streets, whole, _untrained(name, source), trips, schedule, seed)


def _untrained(name: str, source: str = "cellular") -> Model:
    return Model(_export(name, "encoder", source, 0), _export(name, "step", source, 0))


@lru_cache(maxsize=16)
def _export(name: str, part: str, source: str, seed: int) -> Artifact:
    return build_artifact(name, part=part, source=source, seed=seed)


def scored_trips(study: Study, part: Part = "test") -> list[Trip]:
    """Those seen by two operators, or all if no one has two cards."""
    trips = in_part(study.trips, part)
    trips = [trip for trip in trips if len(trip.traces) > 1] or trips
    if not trips:
        raise InputError(f"nobody falls in the {part} part. Give the trips of at least 30 people")
    return trips


def singly(trips: Sequence[Trip]) -> list[Trip]:
    return [trip.seen_by(operator) for trip in trips for operator in trip.traces]


@dataclass(frozen=True)
class Comparison:
    streets: Streets
    study: Study
    seed: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    part: Part = "test"

    def run(self, name: str) -> Scores | None:
        """None if it makes no sense on this data, as vertical learning does without shared users."""
        if name not in METHODS:
            raise InputError(f"no baseline {name!r}. Choose from {', '.join(METHODS)}")
        return METHODS[name](self)

    def hmm(self) -> Scores:
        return self._hmm(singly(scored_trips(self.study, "validation")), singly(self._tests))

    def hmm_pooled(self) -> Scores | None:
        """Needs both operators' records in the clear."""
        return self._hmm(scored_trips(self.study, "validation"), self._tests) if self.study.pairs else None

    def seq2seq(self) -> Scores:
        return self._each_operator("map-matching-seq2seq", copies=0)

    def deepmm(self) -> Scores:
        return self._each_operator("map-matching-deepmm", copies=2)

    def horizontal(self) -> Scores:
        """One model from every operator's records, each taken alone: the best that averaging could reach."""
        return self._learn(OURS, singly(self._training), singly(self._tests))

    def vertical(self) -> Scores | None:
        """A model for each pair, from its shared users alone."""
        scores = []
        for pair in self.study.pairs:
            own = [[t for t in trips if tuple(t.traces) == pair] for trips in (self._training, self._tests)]
            scores += [self._learn(OURS, *own)] if all(own) else []
        return joined(scores) if scores else None

    def untrained(self) -> Scores:
        """The hybrid's model as it starts, which shows what training adds. No seed changes its routes."""
        return score(self.streets, Matcher(self.streets, _untrained(OURS)), self._tests)

    def unsplit(self) -> Scores:
        """The hybrid's model and data, trained in one place."""
        return self._learn(OURS, self._training, self._tests)

    @property
    def _training(self) -> list[Trip]:
        return in_part(self.study.trips, "train")

    @property
    def _tests(self) -> list[Trip]:
        return scored_trips(self.study, self.part)

    def _hmm(self, tuning: Sequence[Trip], tests: Sequence[Trip]) -> Scores:
        settings = tune_hmm(self.streets, tuning[:TUNING_TRIPS], HmmSettings(), sweeps=2)
        return score(self.streets, Hmm(self.streets, settings), tests)

    def _each_operator(self, name: str, copies: int) -> Scores:
        scores, rng = [], np.random.default_rng(self.seed)
        # These decoders' options hardly depend on the encoder, so fewer rounds of more passes lose nothing.
        longer = replace(
            self.schedule, rounds=2, passes=self.schedule.rounds * self.schedule.passes // (1 + copies)
        )
        for operator in self.study.operators:
            trips, tests = (
                [t.seen_by(operator) for t in ts if operator in t.traces]
                for ts in (self._training, self._tests)
            )
            if trips and tests:
                model = train(
                    self.streets, augmented(self.streets, trips, copies, rng), name, longer, self.seed
                )
                scores.append(score(self.streets, Matcher(self.streets, model), tests))
        return joined(scores)

    def _learn(self, name: str, trips: Sequence[Trip], tests: Sequence[Trip]) -> Scores:
        model = train(self.streets, trips, name, self.schedule, self.seed)
        return score(self.streets, Matcher(self.streets, model), tests)


METHODS: dict[str, Callable[[Comparison], Scores | None]] = {
    "hmm": Comparison.hmm,
    "seq2seq": Comparison.seq2seq,
    "deepmm": Comparison.deepmm,
    "horizontal": Comparison.horizontal,
    "vertical": Comparison.vertical,
    "hmm_pooled": Comparison.hmm_pooled,
    "untrained": Comparison.untrained,
    "unsplit": Comparison.unsplit,
}
