"""A person's part in a round of `places`: their visits, a step toward the embeddings, and one for the coefficients.

The embeddings come from subspace iteration on the matrix of visits, which reaches PureSVD (Cremonesi et al. 2010) in a
few rounds where gradient steps take hundreds. The coefficients are a logit of the held-out places among sampled others.
"""

import math
from dataclasses import dataclass

import numpy as np

from edge_agent.rounds.learner import SparseLearner
from edge_agent.tasks.places.examples import PlaceExamples
from edge_agent.tasks.task import Score
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.ranking import AFFINITY_GAIN, BUSY

RIVALS = 192  # places drawn to stand for all the candidates
LOGIT_SCALE = 0.02  # at which few people's gradient and information pass their bound
LOGIT_NORM, TABLES_NORM = 0.3, 0.95  # together within a norm of 1


@dataclass(frozen=True)
class Slate:
    slots: Indices  # the held-out places, and then the rivals
    wanted: int
    nearness: Floats


class PlacesLearner(SparseLearner):
    data: PlaceExamples
    _slate: tuple[PlaceExamples, Slate] | None = None

    def entries(self, base: Floats, round_: int) -> tuple[Indices, Floats]:
        own, (_, information, visitors, *embeddings) = self.data.history.train, self.engine.manifest.spans
        each = TABLES_NORM / math.sqrt(max(len(own), 1) * (1 + len(embeddings)))
        places = [visitors.offset + own]
        values: list[Floats | Doubles] = [np.full(len(own), each)]
        for span in embeddings:
            table, districts = base[span.place].reshape(span.shape), self.data.districts
            lengths = np.sqrt(np.einsum("dsk,dsk->dk", *[table[districts]] * 2)) + 1e-12
            person = (self._person(table)[districts] / lengths)[
                np.searchsorted(districts, own // span.shape[1])
            ]
            places.append((span.offset + own[:, None] * span.shape[2] + np.arange(span.shape[2])).ravel())
            values.append(each * person.ravel())
        if round_ and self.slate.wanted:  # before the first round there are no visitors to weigh
            terms, shares = self._logit(base)
            centred = terms - shares @ terms
            logit = np.append(centred[: self.slate.wanted].mean(axis=0), (centred.T * shares) @ centred)
            places.append(np.arange(information.place.stop))
            values.append(logit * min(LOGIT_SCALE, LOGIT_NORM / (float(np.linalg.norm(logit)) + 1e-9)))
        return np.concatenate(places), np.concatenate(values, dtype=np.float32)

    def score(self, weights: Floats, examples: int | None = None) -> Score | None:
        """The logit's loss on the held-out places, beside that of a blind guess."""
        if not self.slate.wanted:
            return None
        shares = self._logit(weights)[1]
        return Score(-float(np.log(shares[: self.slate.wanted] + 1e-30).mean()), math.log(len(shares)))

    def personalize(self, served: Floats) -> Floats:
        """All that is personal is worked out from the visits, each time that they ask."""
        return served

    def train_alone(self, start: Floats) -> Floats:
        """Alone, a person has geography and the first coefficients."""
        return start

    @property
    def slate(self) -> Slate:
        if not self._slate or self._slate[0] is not self.data:
            history, atlas = self.data.history, self.data.atlas
            free = np.zeros(len(atlas.points_km), bool)
            free[atlas.slots_in(self.data.districts)] = True
            wanted = history.validation[free[history.validation]]
            free[history.known] = free[len(atlas.rows) :] = False
            others = np.flatnonzero(free)
            slots = np.append(wanted, self.rng.choice(others, min(RIVALS, len(others)), replace=False))
            nearness = atlas.nearness(slots, history.train, history.counts)
            self._slate = self.data, Slate(slots, len(wanted), nearness)
        return self._slate[1]

    def terms(self, weights: Floats) -> Floats:
        """(slate, coefficients): what the model multiplies by its coefficients."""
        slots, (_, _, visitors, *embeddings) = self.slate.slots, self.engine.manifest.spans
        popular = weights[visitors.offset + slots]
        terms = [self.slate.nearness, popular, np.maximum(popular - BUSY, 0)]
        for span in embeddings:
            table = weights[span.place].reshape(span.shape)
            district, slot = np.divmod(slots, span.shape[1])
            affinity = AFFINITY_GAIN * np.einsum(
                "nk,nk->n", table[district, slot], self._person(table)[district]
            )
            terms.append(np.sign(affinity) * np.log1p(np.abs(affinity)))
        return np.column_stack(terms)

    def _person(self, table: Floats) -> Floats:
        """(districts, dimensions): their embedding."""
        own, person = self.data.history.train, np.zeros(table.shape[::2], np.float32)
        district, slot = np.divmod(own, table.shape[1])
        np.add.at(person, district, table[district, slot])
        return person / np.float32(math.sqrt(max(len(own), 1)))

    def _logit(self, weights: Floats) -> tuple[Floats, Floats]:
        terms = self.terms(weights)
        scores = terms @ weights[: terms.shape[1]]
        shares = np.exp(scores - scores.max())
        return terms, shares / shares.sum()
