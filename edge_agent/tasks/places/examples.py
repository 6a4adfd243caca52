"""One person's recommendations: how they are made, scored and asked for."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from edge_agent.intake.checkins import Visits
from edge_agent.tasks.examples import Examples, Measures, Parts
from edge_agent.tasks.places.atlas import Atlas
from edge_agent.tasks.places.history import History, distinct
from edge_agent.tasks.task import Predict, Score
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.roads.geometry import great_circle_m

TOP = 10
MOST_ASKED = 1000
DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


class Question(msgspec.Struct, forbid_unknown_fields=True):
    top: Annotated[int, Meta(ge=1, le=MOST_ASKED)] = TOP
    near: tuple[Annotated[float, Meta(ge=-90, le=90)], Annotated[float, Meta(ge=-180, le=180)]] | None = None
    within_km: Annotated[float, Meta(gt=0, le=100)] = 5.0
    category: str | None = None


def hits_of(top: Indices, wanted: Indices) -> dict[str, float]:
    """The measures of one list, best place first."""
    hits = (top[:TOP, None] == wanted).any(axis=1)
    return {
        "recall10": hits.sum() / len(wanted),
        "precision10": hits.sum() / TOP,
        "ndcg10": hits @ DISCOUNTS[: len(hits)] / DISCOUNTS[: len(wanted)].sum(),
    }


class PlaceExamples(Examples):
    """A person is one example. Their candidates are all places in the districts that they have been to."""

    def __init__(self, visits: Visits, history: History, atlas: Atlas) -> None:
        super().__init__(
            Parts(*({"place": part} for part in (history.train, history.validation, history.test)))
        )
        self.history, self.atlas, self._visits = history, atlas, visits
        self.districts = np.unique(history.train // atlas.width)

    def measure(self, output: Floats, batch: Batch) -> Measures:
        top = _best(output, batch["slot"], batch["excluded"], TOP)[0]
        return {name: np.array([value]) for name, value in hits_of(top, batch["wanted"]).items()}

    def score(self, predict: Predict, limit: int) -> Score | None:
        found = self._found(predict, self.history.train, self.history.validation)
        return Score(1 - float(found["ndcg10"][0]), 1.0) if found else None

    def test(self, predict: Predict) -> Measures:
        return self._found(predict, self.history.known, self.history.test)

    def test_baselines(self) -> Mapping[str, Measures]:
        return {}  # popularity needs everyone's visits, so the report works it out

    def predictions(self, predict: Predict) -> Mapping[str, ArrayLike]:
        batch = _described(self)
        top, scores = _best(predict(batch), batch["slot"], self._excluded(batch, self.history.known), TOP)
        names = [self.atlas.catalogue.ids[row] for row in self.atlas.rows[top]]
        visited = np.isin(top, self.history.test).astype(int)
        return {"rank": np.arange(1, len(top) + 1), "place": names, "score": scores, "visited_later": visited}

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        try:
            asked = msgspec.convert(question, Question)
        except msgspec.ValidationError as error:
            raise InputError(f'{error}. Ask as in {{"top": 5, "near": [40.73, -73.99]}}') from None
        atlas, catalogue, visited = self.atlas, self.atlas.catalogue, self.atlas.slots[self._visits.place]
        allowed = atlas.slots[self._allowed(asked)]
        districts = np.unique((allowed if asked.near else visited) // atlas.width)
        batch = _batch(atlas, districts, *distinct(visited, self._visits.count))
        excluded = self._excluded(batch, visited) | ~np.isin(batch["slot"], allowed)
        top, scores = _best(predict(batch), batch["slot"], excluded, asked.top)
        places = [
            {
                "place": catalogue.ids[row],
                "lat": _known(catalogue.latitude[row]),
                "lon": _known(catalogue.longitude[row]),
                "category": catalogue.categories[kind] if (kind := catalogue.category[row]) >= 0 else None,
                "score": round(score, 4),
            }
            for row, score in zip(atlas.rows[top], scores.tolist(), strict=True)
        ]
        return {"places": places}

    def _allowed(self, asked: Question) -> Indices:
        catalogue = self.atlas.catalogue
        allowed = np.ones(len(catalogue), bool)
        if asked.near:
            points = np.stack([catalogue.latitude, catalogue.longitude], axis=1)
            allowed &= great_circle_m(points, asked.near) <= 1000 * asked.within_km
        if asked.category is not None:
            kinds = [
                n
                for n, name in enumerate(catalogue.categories)
                if name.casefold() == asked.category.casefold()
            ]
            if not kinds:
                raise InputError(f"the catalogue has no category {asked.category[:50]!r}. Check its spelling")
            allowed &= np.isin(catalogue.category, kinds)
        return np.flatnonzero(allowed)

    def _found(self, predict: Predict, known: Indices, wanted: Indices) -> Measures:
        if not len(wanted):
            return {}
        batch = _described(self)
        return self.measure(
            predict(batch), {**batch, "excluded": self._excluded(batch, known), "wanted": wanted}
        )

    def _excluded(self, batch: Batch, known: Indices) -> Any:
        flags = np.zeros(len(self.atlas.points_km), bool)
        flags[known] = flags[len(self.atlas.rows) :] = True
        return flags[batch["slot"]]


@lru_cache(maxsize=1)  # a simulation scores several models for one person, and then the next person
def _described(person: PlaceExamples) -> Batch:
    return _batch(person.atlas, person.districts, person.history.train, person.history.counts)


def _batch(atlas: Atlas, districts: Indices, own: Indices, counts: Indices) -> Batch:
    slots, visited = atlas.slots_in(districts), np.zeros(len(atlas.points_km), np.float32)
    visited[own] = 1 / math.sqrt(max(len(own), 1))
    nearness = atlas.nearness(slots.ravel(), own, counts)
    nearness = nearness.reshape(*slots.shape, nearness.shape[1])
    return {"district": districts, "nearness": nearness, "visited": visited[slots], "slot": slots}


def _best(scores: Floats, slots: Indices, excluded: Any, count: int) -> tuple[Indices, Floats]:
    scores, slots = scores[~excluded], slots[~excluded]
    top = np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
    top = top[np.argsort(-scores[top], kind="stable")]
    return slots[top], scores[top]


def _known(degrees: float) -> float | None:
    return float(degrees) if math.isfinite(degrees) else None
