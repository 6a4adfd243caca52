"""The central peer for `places`: BPR from `implicit`, with all visits in one place, tuned on the tune split."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

TOP = 10
STOP_EVERY, MOST_STOPS = 60, 10  # epochs between looks at the tune split
LEAST_GAIN = 1.01  # from one look to the next, for training to go on
TUNING_PEOPLE = 2000  # scoring everyone would take longer than training


@dataclass(frozen=True)
class Choice:
    factors: int = 64
    learning_rate: float = 0.05
    regularization: float = 0.01


LADDERS = {
    "regularization": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1),
    "learning_rate": (0.01, 0.02, 0.05, 0.1, 0.2),
    "factors": (32, 64, 128, 256),
}


def recall(
    model: BayesianPersonalizedRanking, known: csr_matrix, wanted: csr_matrix, most: int | None = None
) -> float:
    """The mean over people of the share of their wanted places that are in their top ten unknown ones."""
    people = np.random.default_rng(0).permutation(np.flatnonzero(wanted.getnnz(axis=1)))[:most]
    top, _ = model.recommend(people, known[people], N=TOP)
    hits = wanted[np.repeat(people, TOP), top.ravel()].reshape(-1, TOP).sum(axis=1)
    return float(np.mean(np.ravel(hits) / wanted.getnnz(axis=1)[people]))


def tuned_recall(train: csr_matrix, tune: csr_matrix, test: csr_matrix, say: Callable[[str], None]) -> float:
    """Climbs each setting's ladder while the tune split improves. Matrices are people by places, of ones."""
    tried: dict[Choice, tuple[float, BayesianPersonalizedRanking]] = {}

    def tuned(choice: Choice) -> float:
        if choice not in tried:
            tried[choice] = _best_stop(choice, train, tune)
            say(f"{choice}: {tried[choice][0]:.4f} on the tune split")
        return tried[choice][0]

    best = Choice()
    for key, ladder in LADDERS.items():
        start, at = best, ladder.index(getattr(best, key))
        for side in (ladder[at + 1 :], ladder[:at][::-1]):
            for value in side if best == start else ():
                if tuned(best) >= tuned(other := replace(best, **{key: value})):
                    break
                best = other
    say(f"Chosen: {best}")
    return recall(tried[best][1], train + tune, test)


def _best_stop(
    choice: Choice, train: csr_matrix, tune: csr_matrix
) -> tuple[float, BayesianPersonalizedRanking]:
    model = BayesianPersonalizedRanking(**vars(choice), iterations=STOP_EVERY, num_threads=1, random_state=0)
    best, factors = -1.0, (None, None)
    for stop in range(MOST_STOPS):
        model.random_state = stop  # or each stretch would draw the same pairs
        model.fit(train, show_progress=False)
        found, before = recall(model, train, tune, TUNING_PEOPLE), best
        if found > best:
            best, factors = found, (model.user_factors.copy(), model.item_factors.copy())
        if found < LEAST_GAIN * before:
            break
    model.user_factors, model.item_factors = factors
    return best, model
