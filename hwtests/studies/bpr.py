"""The central peer for `places`: BPR from `implicit`, with all visits in one place, tuned on the tune split."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

TOP = 10
STOP_EVERY, MOST_STOPS = 150, 4  # epochs between looks at the tune split


@dataclass(frozen=True)
class Choice:
    factors: int
    learning_rate: float
    regularization: float


CHOICES = (Choice(64, 0.05, 0.002), Choice(64, 0.15, 0.01), Choice(128, 0.05, 0.01))


def recall(model: BayesianPersonalizedRanking, known: csr_matrix, wanted: csr_matrix) -> float:
    """The mean over people of the share of their wanted places that are in their top ten unknown ones."""
    people = np.flatnonzero(wanted.getnnz(axis=1))
    top, _ = model.recommend(people, known[people], N=TOP)
    hits = wanted[np.repeat(people, TOP), top.ravel()].reshape(-1, TOP).sum(axis=1)
    return float(np.mean(np.ravel(hits) / wanted.getnnz(axis=1)[people]))


def tuned_recall(train: csr_matrix, tune: csr_matrix, test: csr_matrix, say: Callable[[str], None]) -> float:
    """On the test split, for the choice and stop that do best on the tune split. Matrices are people by places."""
    _, model = max((best_stop(choice, train, tune, say) for choice in CHOICES), key=lambda pair: pair[0])
    return recall(model, train + tune, test)


def best_stop(
    choice: Choice, train: csr_matrix, tune: csr_matrix, say: Callable[[str], None]
) -> tuple[float, BayesianPersonalizedRanking]:
    model = BayesianPersonalizedRanking(**vars(choice), iterations=STOP_EVERY, num_threads=1)
    best, factors = -1.0, (None, None)
    for stop in range(MOST_STOPS):
        model.random_state = stop  # or each stretch would draw the same pairs
        model.fit(train, show_progress=False)
        found = recall(model, train, tune)
        say(f"{choice}, {(stop + 1) * STOP_EVERY} epochs: {found:.4f} on the tune split")
        if found <= best:
            break
        best, factors = found, (model.user_factors.copy(), model.item_factors.copy())
    model.user_factors, model.item_factors = factors
    return best, model
