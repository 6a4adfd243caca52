"""One person's check-ins as examples: each is predicted from those before it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.tasks.examples import Examples, Measures, Parts, rows
from edge_agent.tasks.next_place.inputs import Inputs
from edge_agent.tasks.next_place.questions import answer_question
from edge_agent.tasks.next_place.ranks import best_first, measures_of, model_ranks, rule_ranks
from edge_agent.tasks.task import Predict, Score
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.next_place import EMPTY, SHARES

LISTED = 5  # places in each row of `--predictions`
MOST_SCORED = 512


class NextPlaceExamples(Examples):
    """Its parts hold only the visits' numbers, under `at`."""

    def __init__(self, inputs: Inputs, testing: bool) -> None:
        parts = Parts.in_order({"at": np.arange(len(inputs.visits))}, testing)
        super().__init__(Parts(*(rows(p, p["at"] > 0) for p in (parts.train, parts.validation, parts.test))))
        self.inputs = inputs

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        """Later visits are drawn more often, as their histories are more like today's."""
        index = (np.sqrt(rng.random(count)) * self.examples).astype(np.int64)
        at, drawn = np.unique(self.parts.train["at"][index], return_inverse=True)
        return rows(self.inputs.batch(at), drawn)

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        return self.inputs.batch(super().sample_subjects(each, rng)["at"])

    def measure(self, output: Floats, batch: Batch) -> Measures:
        ranks = model_ranks(self.inputs, batch["at"], output, batch)
        return measures_of(ranks, len(self.inputs.surroundings.catalogue))

    def error(self, output: Floats, batch: Batch) -> NDArray[Any]:
        """Cross-entropy, which a dozen examples tell better than a hit rate. 0 if no candidate is right."""
        shifted = output - output.max(axis=1, keepdims=True)
        surprise = np.log(np.exp(shifted).sum(axis=1, keepdims=True)) - shifted
        return np.asarray((surprise * batch["chosen"]).sum(axis=1))

    def score(self, predict: Predict, limit: int) -> Score | None:
        at = self.parts.validation["at"][-min(limit, MOST_SCORED) :]
        if not len(at):
            return None
        batch = self.inputs.batch(at)
        visited, followed = (
            batch["features"][..., SHARES.index(n)] for n in ("all visits", "followed this place")
        )
        chain = np.where(batch["filled"], np.log(followed**2 + visited**2 + 0.01), EMPTY)
        return Score(*(float(self.error(output, batch).mean()) for output in (predict(batch), chain)))

    def test(self, predict: Predict) -> Measures:
        if not len(at := self.parts.test["at"]):
            return {}
        batch = {**self.inputs.batch(at), "at": at}
        return self.measure(predict(batch), batch)

    def test_baselines(self) -> Mapping[str, Measures]:
        at, places = self.parts.test["at"], len(self.inputs.surroundings.catalogue)
        ranks = rule_ranks(self.inputs, at) if len(at) else {}
        return {name: measures_of(each, places) for name, each in ranks.items()}

    def predictions(self, predict: Predict) -> Mapping[str, ArrayLike]:
        if not len(at := self.parts.test["at"]):
            return {}
        batch, ids = self.inputs.batch(at), self.inputs.surroundings.catalogue.ids
        output = predict(batch)
        lists = [[ids[row] for row in best] + [""] * LISTED for best in map(best_first, output, batch["row"])]
        return {
            "visit": at + 1,
            "place": [ids[row] for row in self.inputs.visits.place[at]],
            "rank": model_ranks(self.inputs, at, output, batch),
            **{f"predicted_{n + 1}": [names[n] for names in lists] for n in range(LISTED)},
        }

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        return answer_question(self.inputs, predict, question, manifest)
