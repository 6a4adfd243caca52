"""Where the true place stands in a ranking of the whole catalogue, for a model and for the simple rules.

Every ranking ends the same way: the person's other places by their visits, then all the rest by distance.
"""

import numpy as np

from edge_agent.tasks.examples import Measures
from edge_agent.tasks.next_place.inputs import Inputs
from fleet_core.arrays import Batch, Doubles, Floats, Indices


def measures_of(ranks: Doubles, places: int) -> Measures:
    """Ranks count from 1. The percentile rank is 1 for the first place, and 1 / places for the last."""
    return {"acc1": ranks <= 1, "acc5": ranks <= 5, "mrr": 1 / ranks, "apr": (places - ranks + 1) / places}


def best_first(scores: Floats, rows: Indices) -> Indices:
    """One example's candidates."""
    order = np.argsort(-scores, kind="stable")
    return rows[order][rows[order] >= 0]


def model_ranks(inputs: Inputs, at: Indices, output: Floats, batch: Batch) -> Doubles:
    leading = map(best_first, output, batch["row"])
    return np.array([_rank(inputs, visit, first) for visit, first in zip(at, leading, strict=True)])


def rule_ranks(inputs: Inputs, at: Indices) -> dict[str, Doubles]:
    place = inputs.visits.place
    successors = (place[1:visit][place[: visit - 1] == place[visit - 1]] for visit in at)
    chains = (_most_frequent(after, place[:visit]) for visit, after in zip(at, successors, strict=True))
    return {
        "own_markov_chain": np.array([_rank(inputs, *pair) for pair in zip(at, chains, strict=True)]),
        "own_most_frequent": np.array([_rank(inputs, visit, place[:0]) for visit in at]),
    }


def _most_frequent(counted: Indices, history: Indices) -> Indices:
    """The places in `counted`, by how often. Ties go to the more visited, and then to the later visited."""
    places, since, visits = np.unique(history[::-1], return_index=True, return_counts=True)
    counts = np.bincount(np.searchsorted(places, counted), minlength=len(places))
    return places[np.lexsort((since, -visits, -counts))][: np.count_nonzero(counts)]


def _rank(inputs: Inputs, visit: int, first: Indices) -> float:
    history, target = inputs.visits.place[:visit], inputs.visits.place[visit]
    listed = first.tolist()
    if target not in listed:
        listed = list(dict.fromkeys(listed + _most_frequent(history, history).tolist()))
    if target in listed:
        return float(listed.index(target) + 1)
    return len(listed) + inputs.surroundings.rank_among_rest(target, history[-1], np.array(listed))
