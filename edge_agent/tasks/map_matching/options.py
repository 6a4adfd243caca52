"""What the decoder may do at a junction, and where each option would best lead.

All of it is computed from the summed feature map and the public road map. An option is a turn into a
connected edge, or stopping, so the decoder cannot emit a broken route.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.tasks.map_matching import lattice as states
from edge_agent.tasks.map_matching.lattice import Lattice, Sightings, build_lattice, project
from edge_agent.tasks.map_matching.streets import BANNED, Costs, Graph, Streets
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.kernels.jit import inlined, kernel
from fleet_core.map_matching import AHEAD, LOCAL_TRAITS, OPTION_TRAITS, OPTIONS

STOP, NONE = -1, -2
BEAM = 9.0
HOPELESS = 40.0  # nats of misfit past which staying on an edge is no longer weighed
STARTS, STOPS, LEFT_OVER = LOCAL_TRAITS - 3, LOCAL_TRAITS - 2, LOCAL_TRAITS - 1


class Options(NamedTuple):
    """At n junctions. Each field but the first two is an input of the decoder."""

    edge: Indices  # (n, OPTIONS) or STOP or NONE
    slot: Indices  # (n, OPTIONS) the first slot still to be explained once the edge is entered
    ahead: Indices  # (n, AHEAD) the slots in view; the map's length stands for none
    places: Floats  # (n, OPTIONS, AHEAD, 2) where the best continuation is at each, in km
    rest: Floats  # (n, OPTIONS) what it costs besides the misfit in those slots, less the best option's total
    traits: Floats  # (n, OPTIONS, OPTION_TRAITS)
    open: Floats  # (n, OPTIONS) 1 or 0

    @staticmethod
    def blank(count: int, slots: int) -> "Options":
        shape = count, OPTIONS
        return Options(
            np.full(shape, NONE),
            np.zeros(shape, np.int64),
            np.full((count, AHEAD), slots),
            np.zeros((*shape, AHEAD, 2), np.float32),
            np.zeros(shape, np.float32),
            np.zeros((*shape, OPTION_TRAITS), np.float32),
            np.zeros(shape, np.float32),
        )

    def arrays(self) -> tuple[NDArray[Any], ...]:
        return tuple(self)

    def ports(self) -> dict[str, NDArray[Any]]:
        return dict(zip(self._fields[2:], self[2:], strict=True))


class Outlook(NamedTuple):
    """All that the kernels read of one trip."""

    graph: Graph
    costs: Costs
    seen: Sightings
    lattice: Lattice
    edge_traits: Doubles
    turn_traits: Doubles
    free_time_s: Doubles
    slot_s: float


def lookout(streets: Streets, costs: Costs, seen: Sightings, slot_s: float) -> Outlook:
    lattice = build_lattice(streets, costs, seen, BEAM)
    return Outlook(streets.graph, costs, seen, lattice, *streets.traits, streets.roads.free_time_s, slot_s)


@inlined
def _view(options: Options, row: int, slot: int, count: int) -> None:
    for step in range(AHEAD):
        options.ahead[row, step] = min(slot + step, count)


@kernel
def _describe(
    view: Outlook, options: Options, row: int, column: int, edge: int, slot: int, state: int, regret: float
) -> None:
    """Fills in an option that stays on `edge` from `slot` until the slot of `state`, and goes on from there."""
    links, values, seen = view.lattice.links, view.lattice.values, view.seen
    leaves = links[state, states.SLOT] if state >= 0 else len(seen.precision)
    traits, misfit = options.traits[row, column, LOCAL_TRAITS:], 0.0
    driven_s, on = view.free_time_s[edge], edge
    traits[4] = np.log(((leaves - slot) * view.slot_s + 15) / (view.free_time_s[edge] + 15))
    traits[5], traits[6] = (
        np.exp(-slot * view.slot_s / 60),
        np.exp((slot - len(seen.precision)) * view.slot_s / 60),
    )
    if state >= 0 and links[state, states.EDGE] != edge:
        on = links[state, states.EDGE]
        driven_s += view.free_time_s[on]
    for at in range(slot, min(slot + AHEAD, len(seen.precision))):
        x, y = seen.xy[at, 0], seen.xy[at, 1]
        if seen.precision[at] > 0:
            if at < leaves:
                x, y, _, _ = project(view.graph, edge, x, y)
            else:
                while links[state, states.SLOT] <= at:
                    state = links[state, states.NEXT]
                    if links[state, states.EDGE] != on:
                        on = links[state, states.EDGE]
                        driven_s += view.free_time_s[on]
                x, y = values[state, states.X], values[state, states.Y]
        # Whether the roads up to here take as long as the trace did, over a short stretch and a long one
        traits[8] = 2 * np.log(((at - slot + 1) * view.slot_s + 20) / (driven_s + 20))
        if at - slot < AHEAD // 2:
            traits[7] = traits[8]
        misfit += 0.5 * seen.precision[at] * ((x - seen.xy[at, 0]) ** 2 + (y - seen.xy[at, 1]) ** 2)
        options.places[row, column, at - slot, 0], options.places[row, column, at - slot, 1] = (
            x / 1000,
            y / 1000,
        )
    options.rest[row, column], options.open[row, column] = regret - misfit, 1
    traits[0], traits[1] = np.log1p(regret), np.exp(-2 * regret)


@inlined
def _compare(traits: Floats, extra_m: float, extra_bends: float) -> None:
    traits[LOCAL_TRAITS + 2], traits[LOCAL_TRAITS + 3] = (
        2 * np.tanh(extra_m / 300),
        2 * np.tanh(extra_bends / 4),
    )


@kernel
def list_starts(view: Outlook, ranks: Indices, options: Options, row: int) -> None:
    """Fills a row with first edges, by their ranks in the lattice."""
    lattice = view.lattice
    _view(options, row, 0, len(view.seen.precision))
    best = lattice.values[lattice.starts[0]]
    for column, rank in enumerate(ranks):
        state = lattice.starts[rank]
        edge, own, traits = (
            lattice.links[state, states.EDGE],
            lattice.values[state],
            options.traits[row, column],
        )
        options.edge[row, column], options.slot[row, column] = edge, lattice.links[state, states.SLOT]
        _describe(view, options, row, column, edge, 0, state, lattice.totals[rank] - lattice.totals[0])
        for trait in range(3):
            traits[5 + trait] = view.edge_traits[edge, trait]
        traits[STARTS], traits[LEFT_OVER] = 1, np.log1p(own[states.FRACTION] * view.graph.length_m[edge] / 50)
        _compare(traits, own[states.LENGTH] - best[states.LENGTH], own[states.BENDS] - best[states.BENDS])


@kernel
def _weigh(view: Outlook, edge: int, slot: int, options: Options, row: int) -> None:
    graph, costs, seen, links, values = (
        view.graph,
        view.costs,
        view.seen,
        view.lattice.links,
        view.lattice.values,
    )
    first, count = graph.first_turn[edge], len(seen.precision)
    stop = graph.first_turn[edge + 1] - first
    totals, via = np.full(stop + 1, np.inf), np.full(stop + 1, -1)
    stay, fraction = [0.0], 1.0  # stay[n] is the misfit of the next n slots on this edge
    while slot + len(stay) <= count and stay[-1] < HOPELESS:
        at = slot + len(stay) - 1
        squared = 0.0
        if seen.precision[at] > 0:
            _, _, fraction, squared = project(graph, edge, seen.xy[at, 0], seen.xy[at, 1])
        stay.append(stay[-1] + 0.5 * seen.precision[at] * squared)
    if slot + len(stay) > count:
        totals[stop] = stay[-1] - (1 - fraction) * costs.edge[edge]
    for turn in range(stop):
        into = graph.turn_to[first + turn]
        state = view.lattice.earliest[into] if graph.bend[first + turn] < BANNED else -1
        while state >= 0 and links[state, states.SLOT] < slot + len(stay):
            if links[state, states.SLOT] >= slot:
                total = stay[links[state, states.SLOT] - slot] + values[state, states.VALUE]
                total += costs.edge[into] + costs.bend * graph.bend[first + turn]
                if total < totals[turn]:
                    totals[turn], via[turn] = total, state
            state = links[state, states.SIBLING]

    _view(options, row, slot, count)
    least, best_m, best_bends = totals.min(), 0.0, 0.0
    for column in range(OPTIONS):
        turn = int(totals.argmin())
        if totals[turn] == np.inf:
            break
        traits, state, length_m, bends = options.traits[row, column], via[turn], 0.0, 0.0
        into = edge if turn == stop else graph.turn_to[first + turn]
        for trait in range(3):
            traits[5 + trait] = view.edge_traits[into, trait]
        if turn == stop:
            options.edge[row, column] = STOP
            traits[STOPS], traits[LEFT_OVER] = 1, np.log1p((1 - fraction) * graph.length_m[edge] / 50)
        else:
            options.edge[row, column], options.slot[row, column] = into, links[state, states.SLOT]
            for trait in range(5):
                traits[trait] = view.turn_traits[first + turn, trait]
            length_m = graph.length_m[into] + values[state, states.LENGTH]
            bends = graph.bend[first + turn] + values[state, states.BENDS]
        if column == 0:
            best_m, best_bends = length_m, bends
        _describe(view, options, row, column, edge, slot, state, totals[turn] - least)
        _compare(traits, length_m - best_m, bends - best_bends)
        totals[turn] = np.inf


@kernel
def list_turns(view: Outlook, edges: Indices, slots: Indices, options: Options) -> None:
    for row in range(len(edges)):
        _weigh(view, edges[row], slots[row], options, row)


@kernel
def follow_route(view: Outlook, route: Indices, options: Options, choice: Indices) -> None:
    """Fills a row for the start and for the end of each edge, with the column that the route takes."""
    lattice, seen, slot = view.lattice, view.seen, 1
    for rank in range(len(lattice.starts)):
        if lattice.links[lattice.starts[rank], states.EDGE] == route[0]:
            # The true start, against a spread of those that the search will try
            rivals = [other for other in (0, 4, 12, 24) if other != rank and other < len(lattice.starts)]
            list_starts(view, np.array([rank] + rivals[: OPTIONS - 1]), options, 0)  # noqa: RUF005 (Numba)
            choice[0], slot = 0, options.slot[0, 0]
    for row in range(1, len(route) + 1):
        _weigh(view, route[row - 1], slot, options, row)
        taken = route[row] if row < len(route) else STOP
        for column in range(OPTIONS):
            if options.edge[row, column] == taken:
                choice[row], slot = column, options.slot[row, column]
        if choice[row] < 0 and taken != STOP:
            # The search never got here. Keep pace by passing the slots that lie nearer the edge behind.
            while slot < len(seen.precision):
                x, y = seen.xy[slot, 0], seen.xy[slot, 1]
                behind, ahead = (
                    project(view.graph, route[row - 1], x, y)[3],
                    project(view.graph, taken, x, y)[3],
                )
                if seen.precision[slot] > 0 and ahead <= behind:
                    break
                slot += 1
        if not options.open[row, 1]:
            choice[row] = -1  # nothing to choose
