"""Guides lay out a decoder's options, in training and in the search. They read the summed map and the roads."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_agent.tasks.map_matching import options as kernels
from edge_agent.tasks.map_matching.lattice import Sightings
from edge_agent.tasks.map_matching.options import Options, Outlook
from edge_agent.tasks.map_matching.streets import Streets
from fleet_core.arrays import Floats, Indices
from fleet_core.errors import InputError
from fleet_core.map_matching import DECISIONS, MAP_RADIUS_KM, OPTION_TRAITS, OPTIONS, SLOTS

FAINTEST = 1e-4  # a slot's precision below this is rounding noise from the secure sum

View = TypeVar("View")
Lesson = dict[str, NDArray[Any]]


class Guide(ABC, Generic[View]):
    temperature = 0.8  # of the search's draws; chosen on validation trips

    def outlook(self, total: Floats) -> View | None:
        """From a summed feature map (slots, CHANNELS). None if it holds no evidence."""
        weight = np.where(total[:, 0] > FAINTEST, total[:, 0], 0).astype(np.float64)
        if not weight.any() or not np.isfinite(total).all():
            return None
        xy = total[:, 1:3] / np.maximum(weight, FAINTEST)[:, None] * 1000
        return self.survey(Sightings(xy, weight / 100**2), 10 * float(total[:, 3].sum() / weight.sum()))

    @abstractmethod
    def survey(self, seen: Sightings, slot_s: float) -> View: ...

    @abstractmethod
    def openings(self, view: View, count: int) -> Options:
        """The likeliest first edges, OPTIONS to a row. Their scores compare across rows."""

    @abstractmethod
    def junctions(self, view: View, edges: Indices, slots: Indices) -> Options:
        """The options at the end of each edge, which was entered with the slots from these on to explain."""

    @abstractmethod
    def follow(self, view: View, route: Indices) -> tuple[Options, Indices]:
        """The options at the start and after each edge, and the one taken, or -1 where there is no choice."""

    def lesson(self, total: Floats, route: Indices) -> Lesson:
        """The decoder's inputs along a true route, and the target `choice`.

        A route with more than DECISIONS junctions gives its first and its last ones.
        """
        kept, target = Options.blank(DECISIONS, SLOTS), np.full(DECISIONS, -1)
        if (view := self.outlook(total)) is not None:
            options, choice = self.follow(view, route)
            rows = np.flatnonzero(choice >= 0)
            if len(rows) > DECISIONS:
                rows = np.r_[rows[: DECISIONS // 2], rows[-DECISIONS // 2 :]]
            for into, source in zip(kept.arrays(), options.arrays(), strict=True):
                into[: len(rows)] = source[rows]
            target[: len(rows)] = choice[rows]
        previous = np.zeros((DECISIONS, OPTION_TRAITS), np.float32)
        previous[1:] = kept.traits[np.arange(DECISIONS - 1), target[:-1]]
        return kept.ports() | {"previous": previous, "choice": target}

    def lessons(self, totals: Floats, routes: Sequence[Indices]) -> Lesson:
        each = [self.lesson(total, route) for total, route in zip(totals, routes, strict=True)]
        return {name: np.stack([one[name] for one in each]) for name in each[0]}


class LookAhead(Guide[Outlook]):
    """Shows the decoder the best continuation after each option, under a simple prior over routes."""

    def __init__(self, streets: Streets, per_km: float, bend: float) -> None:
        self._streets, self._costs = streets, streets.costs(per_km, bend)

    def survey(self, seen: Sightings, slot_s: float) -> Outlook:
        return kernels.lookout(self._streets, self._costs, seen, slot_s)

    def openings(self, view: Outlook, count: int) -> Options:
        options = Options.blank(count // OPTIONS, len(view.seen.precision))
        ranks = np.arange(len(view.lattice.starts))
        for row in range(len(options.edge)):
            kernels.list_starts(view, ranks[row * OPTIONS : (row + 1) * OPTIONS], options, row)
        return options

    def junctions(self, view: Outlook, edges: Indices, slots: Indices) -> Options:
        options = Options.blank(len(edges), len(view.seen.precision))
        kernels.list_turns(view, edges, slots, options)
        return options

    def follow(self, view: Outlook, route: Indices) -> tuple[Options, Indices]:
        options, choice = Options.blank(len(route) + 1, SLOTS), np.full(len(route) + 1, -1)
        kernels.follow_route(view, np.array(route), options, choice)
        return options, choice


def guide_for(streets: Streets, settings: Mapping[str, int | float | str]) -> Guide[Any]:
    """The guide that a model's manifest asks for."""
    if np.abs(streets.graph.points).max() > 1000 * MAP_RADIUS_KM:
        raise InputError(f"the map reaches over {MAP_RADIUS_KM:g} km from its centre. Cut out your region")
    if settings["kind"] == "guided":
        return LookAhead(streets, float(settings["per_km"]), float(settings["bend"]))
    from edge_agent.tasks.map_matching.nearsighted import Nearsighted

    return Nearsighted(streets, attends=settings["kind"] == "attention")
