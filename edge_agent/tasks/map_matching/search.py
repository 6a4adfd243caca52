"""From a summed feature map to one connected route: the decoder's beam search, and the consensus of its beam."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from edge_agent.tasks.map_matching.guides import Guide
from edge_agent.tasks.map_matching.options import STOP, Options
from fleet_core.arrays import Batch, Doubles, Floats, Indices
from fleet_core.map_matching import OPTION_TRAITS, OPTIONS

WIDTH = 32
OPENINGS = 32
EDGES_PER_SLOT = 12  # ends a search that goes round in circles
WORTH_KEEPING = 0.48  # an edge raises the expected F1 if its probability is above about half that F1

Step = Callable[[Batch], Floats]


def draw_routes(
    guide: Guide[Any], step: Step, hidden: int, total: Floats, width: int = WIDTH
) -> list[Indices]:
    """A stochastic beam: `width` routes grow side by side, each drawing its turns from the decoder.

    Unlike the most probable routes, which differ only in details, these cover what is in doubt.
    """
    outlook = guide.outlook(total)
    if outlook is None:
        return []
    evidence, rng = np.concatenate([total, np.zeros_like(total[:1])]), np.random.default_rng(0)

    def scores_and_states(options: Options, previous: Floats, state: Floats) -> tuple[Floats, Floats]:
        said = step(
            options.ports() | {"evidence": evidence[options.ahead], "previous": previous, "state": state}
        )
        return said[:, :OPTIONS], said[:, OPTIONS:]

    options = guide.openings(outlook, OPENINGS)
    blank = np.zeros((len(options.edge), OPTION_TRAITS + hidden), np.float32)
    scores, state = scores_and_states(options, blank[:, :OPTION_TRAITS], blank[:, OPTION_TRAITS:])
    rows, columns = np.divmod(_draw(np.tile(scores.ravel(), (width, 1)) / guide.temperature, rng), OPTIONS)
    edges, slots = options.edge[rows, columns], options.slot[rows, columns]
    previous, state = options.traits[rows, columns], state[rows]
    history, growing = [edges], np.arange(width)
    while len(growing) and len(history) < EDGES_PER_SLOT * len(total):
        _, first, same = np.unique(edges * (len(total) + 1) + slots, return_index=True, return_inverse=True)
        options = Options._make(field[same] for field in guide.junctions(outlook, edges[first], slots[first]))
        scores, following = scores_and_states(options, previous, state)
        picked = np.arange(len(growing)), _draw(scores / guide.temperature, rng)
        chose = options.open[:, 1:2] > 0  # as in training, the decoder steps only where there is a choice
        previous, state = np.where(chose, options.traits[picked], previous), np.where(chose, following, state)
        going = options.edge[picked] > STOP
        edges, slots = options.edge[picked][going], options.slot[picked][going]
        growing, previous, state = growing[going], previous[going], state[going]
        history.append(np.full(width, STOP))
        history[-1][growing] = edges
    return [route[route > STOP] for route in np.array(history).T]


def consensus(routes: Sequence[Indices], length_m: Doubles) -> Indices:
    """The route with the best expected F1 that can be put together from turns that these routes take."""
    if not routes:
        return np.empty(0, np.int64)
    places: dict[tuple[int, int], list[float]] = {}  # of each visit to an edge, as a share of its route
    before: dict[tuple[int, int], set[tuple[int, int]]] = {}
    for route in routes:
        visits: dict[int, int] = {}
        path = []
        for edge in route.tolist():
            visits[edge] = visits.get(edge, 0) + 1
            path.append((edge, visits[edge]))
        for order, visit in enumerate(path):
            places.setdefault(visit, []).append(order / len(path))
        for earlier, later in pairwise(path):
            before.setdefault(later, set()).add(earlier)

    gain: dict[tuple[int, int], float] = {}
    came_from: dict[tuple[int, int], tuple[int, int]] = {}
    for visit in _in_order(sorted(places, key=lambda visit: min(places[visit])), before):
        gain[visit] = length_m[visit[0]] * (len(places[visit]) / len(routes) - WORTH_KEEPING)
        known = [
            earlier for earlier in before.get(visit, ()) if earlier != visit and gain.get(earlier, 0) > 0
        ]
        if known:
            came_from[visit] = max(known, key=gain.__getitem__)
            gain[visit] += gain[came_from[visit]]
    path = [max(gain, key=gain.__getitem__)]
    while path[-1] in came_from:
        path.append(came_from[path[-1]])
    return np.array([edge for edge, _ in reversed(path)])


def _in_order(
    visits: list[tuple[int, int]], before: dict[tuple[int, int], set[tuple[int, int]]]
) -> list[tuple[int, int]]:
    """Each after those that lead to it. Where routes disagree on the order, the cycle is cut."""
    ordered, met = [], set()
    for root in reversed(visits):
        stack = [(root, False)]
        while stack:
            visit, done = stack.pop()
            if done:
                ordered.append(visit)
            elif visit not in met:
                met.add(visit)
                stack += [(visit, True), *((earlier, False) for earlier in before.get(visit, ()))]
    return ordered


def _draw(scores: Floats, rng: np.random.Generator) -> Indices:
    return np.asarray((scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
