"""A few journeys that differ in ways that travellers care about: the lines, the transfers and the walking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coordinator.trips.gtfs.calls import ALIGHT, BOARD
from coordinator.trips.transit.scan import NEVER, Hop, Journey, Transfers, earliest_journeys
from coordinator.trips.transit.timetable import ALLOWS, ARRIVE, DEPART, STOP, Timetable
from fleet_core.arrays import Indices
from fleet_core.roads.geometry import spans

SLACK_S, SLACK_SHARE = 900, 0.4  # by which an alternative may arrive after the earliest
SHORT_WALK_S = 180  # beyond the nearest stop's
WORTH_S = 180  # the least gain in time or walking for which a journey that is no simpler is kept


@dataclass(frozen=True)
class Chooser:
    table: Timetable
    transfers: Transfers
    access_s: Indices
    egress_s: Indices
    depart: int
    rides: int

    def journeys(self, latest: int, most: int) -> list[Journey]:
        """The first arrives earliest of all."""
        table, walks = self.table, (self.access_s, self.egress_s)
        runs = np.flatnonzero((table.end >= self.depart) & (table.start <= latest))

        def scan(runs: Indices, walks: tuple[Indices, Indices]) -> list[Journey]:
            return earliest_journeys(table, runs, self.transfers, walks, (self.depart, latest), self.rides)[
                ::-1
            ]

        if not (found := scan(runs, walks)):
            return []
        earliest = found[0].arrive
        latest = min(latest, earliest + max(SLACK_S, int(SLACK_SHARE * (earliest - self.depart))))
        short = [np.where(one <= one.min() + SHORT_WALK_S, one, NEVER) for one in walks]
        found = [one for one in found if one.arrive <= latest] + scan(runs, (short[0], short[1]))
        newest = found
        for _ in range(most + 2):  # each time without the lines that carried the last ones furthest
            mains = [max(one.hops, key=lambda hop: self.arrives(hop) - self.departs(hop)) for one in newest]
            runs = runs[~np.isin(table.route[runs], [table.route[hop.run] for hop in mains])]
            if len(self._distinct(found)) > most or not (newest := scan(runs, walks)):
                break
            found += newest
        return [self._just_in_time(one) for one in self._distinct(found)[:most]]

    def departs(self, hop: Hop) -> int:
        return int(self.table.calls[hop.board, DEPART] + self.table.shift[hop.run])

    def arrives(self, hop: Hop) -> int:
        return int(self.table.calls[hop.alight, ARRIVE] + self.table.shift[hop.run])

    def stops(self, hop: Hop) -> tuple[int, int]:
        return int(self.table.calls[hop.board, STOP]), int(self.table.calls[hop.alight, STOP])

    def transfer(self, before: Hop, after: Hop) -> int:
        """Its entry in `transfers`."""
        start, end = self.stops(before)[1], self.stops(after)[0]
        first, beyond = self.transfers.first[start : start + 2]
        return int(first + (self.transfers.stop[first:beyond] == end).argmax())

    def headway_s(self, hop: Hop) -> int:
        """To the line's nearest other run between the same stops, the next for choice. 0 if there is none."""
        gaps = self._siblings(hop)[1] - self.departs(hop)
        later, earlier = gaps[(gaps > 0) & (gaps < 6 * 3600)], -gaps[gaps < 0]
        return int(later.min() if len(later) else earlier.min() if len(earlier) else 0)

    def _distinct(self, found: Sequence[Journey]) -> list[Journey]:
        """The earliest, then those that are best in some way, then other lines that are nearly as good."""
        best: list[Journey] = []
        others: list[Journey] = []
        for one in sorted(found, key=lambda one: (one.arrive, len(one.hops), one.walk_s)):
            no_worse = [
                kept
                for kept in best + others
                if len(kept.hops) <= len(one.hops) and kept.walk_s < one.walk_s + WORTH_S
            ]
            if not no_worse:
                best.append(one)
            elif not any(self._repeats(one, kept) for kept in no_worse):
                others.append(one)
        others.sort(key=lambda one: one.arrive + one.walk_s + 2 * WORTH_S * len(one.hops))
        return best[:1] + sorted(best[1:], key=lambda one: (len(one.hops), one.walk_s)) + others

    def _repeats(self, journey: Journey, kept: Journey) -> bool:
        """Whether it takes all the other's lines, or only other lines between the same stops."""
        lines = [{self.table.route[hop.run] for hop in one.hops} for one in (kept, journey)]
        return lines[0] <= lines[1] or list(map(self.stops, kept.hops)) == list(map(self.stops, journey.hops))

    def _just_in_time(self, journey: Journey) -> Journey:
        """The same arrival, taking the last run of each line that still makes the connection."""
        hops = list(journey.hops)
        for i in range(len(hops) - 2, -1, -1):
            deadline = self.departs(hops[i + 1]) - self.transfers.least_s[self.transfer(hops[i], hops[i + 1])]
            siblings, departs, arrives = self._siblings(hops[i])
            hops[i] = Hop(*siblings[np.where(arrives <= deadline, departs, -NEVER).argmax()].tolist())
        return journey._replace(hops=tuple(hops))

    def _siblings(self, hop: Hop) -> tuple[Indices, Indices, Indices]:
        """Hops (n, 3) on the same line between the same stops, this one among them, and their times."""
        table, (start, end) = self.table, self.stops(hop)
        runs = np.flatnonzero(table.route == table.route[hop.run])
        counts = (table.beyond - table.first)[runs]
        run, call = np.repeat(runs, counts), spans(table.first[runs], counts)
        stop, allows = table.calls[call, STOP], table.calls[call, ALLOWS]
        boards = np.flatnonzero((stop == start) & (allows & BOARD > 0))
        alights = np.flatnonzero((stop == end) & (allows & ALIGHT > 0))
        alights = np.append(alights, -1)[np.searchsorted(alights, boards, "right")]
        hops = np.column_stack([run[boards], call[boards], call[alights]])
        hops = hops[(alights >= 0) & (run[alights] == run[boards])]
        shift = table.shift[hops[:, 0]]
        return hops, table.calls[hops[:, 1], DEPART] + shift, table.calls[hops[:, 2], ARRIVE] + shift
