"""The guide of the Seq2Seq and DeepMM baselines, whose decoders choose among connected edges without looking ahead.

As published, both learn a vector for each edge, which takes far more trips than a study has. Here they are
given each edge's geometry instead, as our own decoder is.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.tasks.map_matching.guides import Guide
from edge_agent.tasks.map_matching.lattice import Sightings
from edge_agent.tasks.map_matching.options import NONE, STARTS, STOP, STOPS, Options
from edge_agent.tasks.map_matching.streets import BANNED, OFF_MAP_M, Streets
from fleet_core.arrays import Indices
from fleet_core.map_matching import AHEAD, LOCAL_TRAITS, OPTIONS

PROBE_M = 60.0  # an option is shown as a point this far along its way
REACH = 8  # slots by which attention may advance over one edge

Points = NDArray[np.complex128]


class Track(NamedTuple):
    places: Points  # (slots,) with gaps filled
    starts: Indices  # edges near the first, nearest first


class Nearsighted(Guide[Track]):
    """With `attends`, the slots in view follow the route. Without, they are spread over the whole trip."""

    temperature = 0.4  # without a look-ahead, a stray turn is hard to mend

    def __init__(self, streets: Streets, attends: bool) -> None:
        self._streets, self._attends = streets, attends
        roads, graph = streets.roads, streets.graph
        junctions = roads.projection.to_metres(roads.junctions) @ np.array([1, 1j])
        self._tail, self._head = junctions[roads.tail], junctions[roads.head]
        self._heading = np.exp(1j * np.angle(self._head - self._tail))
        order = np.lexsort((graph.bend, graph.turn_from))
        rank = np.arange(len(order)) - graph.first_turn[graph.turn_from]
        kept = (rank < OPTIONS - 1) & (graph.bend[order] < BANNED)
        self._turns = np.full((len(roads.head), OPTIONS), -1)  # column 0 is for stopping
        self._turns[graph.turn_from[kept], rank[kept] + 1] = order[kept]

    def survey(self, seen: Sightings, slot_s: float) -> Track:
        live = np.flatnonzero(seen.precision)
        places = np.interp(np.arange(len(seen.xy)), live, seen.xy[live] @ np.array([1, 1j]))
        near = self._streets.near(seen.xy[live[0]], 500.0, 32)
        return Track(places, near if len(near) else self._streets.near(seen.xy[live[0]], 10 * OFF_MAP_M, 32))

    def openings(self, view: Track, count: int) -> Options:
        return self._starts(view, np.resize(view.starts, count).reshape(-1, OPTIONS))

    def junctions(self, view: Track, edges: Indices, slots: Indices) -> Options:
        turns = self._turns[edges]
        into = np.where(turns < 0, edges[:, None], self._streets.graph.turn_to[turns])
        probes = self._head[edges, None] + PROBE_M * self._heading[into] * (turns >= 0)
        options = self._describe(view, into, slots, probes)
        options.traits[..., :5] = self._streets.traits[1][turns] * (turns >= 0)[..., None]
        options.edge[turns < 0], options.open[turns < 0] = NONE, 0
        options.edge[:, 0], options.open[:, 0], options.traits[:, 0, STOPS] = STOP, 1, 1
        return options

    def follow(self, view: Track, route: Indices) -> tuple[Options, Indices]:
        slots = [np.zeros(1, np.int64)]
        for edge in route[:, None]:
            slots.append(self._advance(view, edge, slots[-1]))
        others = view.starts[view.starts != route[0]][::8]
        start = self._starts(view, np.resize(np.r_[route[0], others], (1, OPTIONS)))
        later = self.junctions(view, route, np.concatenate(slots[1:]))
        options = Options._make(
            np.concatenate([getattr(start, name), getattr(later, name)]) for name in Options._fields
        )
        taken = options.edge == np.r_[route, STOP][:, None]
        return options, np.where(taken.any(axis=1) & (options.open[:, 1] > 0), taken.argmax(axis=1), -1)

    def _starts(self, view: Track, edges: Indices) -> Options:
        options = self._describe(view, edges, np.zeros(len(edges), np.int64), self._tail[edges])
        options.traits[..., STARTS] = 1
        options.traits[..., STOPS + 1] = np.log1p(np.abs(self._tail[edges] - view.places[0]) / 100)
        return options

    def _advance(self, view: Track, edges: Indices, slots: Indices) -> Indices:
        within = np.minimum(slots[..., None] + np.arange(REACH), len(view.places) - 1)
        return np.asarray(slots + np.abs(view.places[within] - self._head[edges][..., None]).argmin(axis=-1))

    def _describe(self, view: Track, edges: Indices, slots: Indices, probes: Points) -> Options:
        count = len(view.places)
        options = Options.blank(len(edges), count)
        options.edge[:], options.open[:] = edges, 1
        options.slot[:] = self._advance(view, edges, slots[:, None])
        options.places[:] = np.stack([probes.real, probes.imag], axis=-1)[:, :, None] / 1000
        options.traits[..., 5:8] = self._streets.traits[0][edges]
        own = options.traits[..., LOCAL_TRAITS:]
        spread = np.linspace(0, count - 1, AHEAD).round().astype(np.int64)
        targets = [view.places[-1]]
        if self._attends:
            options.ahead[:] = np.minimum(slots[:, None] + np.arange(AHEAD), count)
            targets += [view.places[np.minimum(slots + step, count - 1), None] for step in (2, 5, 10)]
            own[..., -1] = np.exp((slots[:, None] + 1 - count) / 3)
        else:
            options.ahead[:] = spread
            own[..., -1] = np.log1p(
                np.abs(self._head[edges][..., None] - view.places[spread]).min(axis=-1) / 100
            )
        for place, target in enumerate(targets):
            own[..., 2 * place] = np.log1p(np.abs(target - self._head[edges]) / 100) - 1
            own[..., 2 * place + 1] = np.cos(np.angle((target - self._tail[edges]) / self._heading[edges]))
        return options
