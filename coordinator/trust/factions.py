"""Finds a minority that pulls one way while it stays within the norm bound.

Honest fleets differ along some axes too, and a district with unusual traffic is a minority that pulls one way.
So a faction must stand sharply apart, and besides pull against the fleet, or further than honest devices do,
or send copies of one update where honest devices each add a scatter of their own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coordinator.trust.bearings import Bearings, drag_of
from coordinator.trust.regression import Fit, Pattern, fit, starts
from coordinator.trust.seats import Seats
from fleet_core.arrays import Doubles, Flags, Floats

LEAST_SEATS = 3  # of a device, before it can be told from its company
LEAST_SPARE = 10  # cohorts, beyond one a sitting
LARGEST_SHARE = 0.4
CERTAIN = 0.99
LEAST_PART = 0.7  # of the faction's offset, that a member must show itself
COPYING = 0.65  # the share of a device's own scatter that a faction of copies lacks
# Over few sittings some set of devices always fits, so proof takes a sharper fit until there are this many.
SETTLED, EARLY_BLUR = 8, 0.65


@dataclass(frozen=True)
class Standard:
    members: int
    gap: float  # least offset, in clips
    copies_gap: float  # the same, if its updates are copies
    blur: float


STANDARDS = {
    Pattern.AGAINST: Standard(members=1, gap=0.65, copies_gap=0.65, blur=0.22),
    Pattern.EACH: Standard(members=2, gap=1.3, copies_gap=0.55, blur=0.18),
    Pattern.SHARED: Standard(members=2, gap=2.0, copies_gap=1.0, blur=0.15),
}


@dataclass(frozen=True)
class Leaning:
    chance: float
    proven: bool
    opposing: bool  # against the fleet, rather than along an axis of the faction's own
    gap: float


def leanings(history: Sequence[Bearings]) -> dict[int, Leaning]:
    """By device number, for the likely members of factions."""
    found: dict[int, Leaning] = {}
    fitting: set[Pattern] = set()
    for pattern, standard in STANDARDS.items():
        if pattern is Pattern.SHARED and Pattern.EACH in fitting:
            break  # the same faction in the wrong pattern would drag in some of its former cohort-mates
        usable = [one for one in history if pattern is Pattern.AGAINST or one.has_axes]
        if len(usable) < LEAST_SEATS or sum(len(one.cohorts) - 1 for one in usable) < LEAST_SPARE:
            continue
        seats, table = Seats.of(usable), np.concatenate([one.table for one in usable]).T.astype(np.float64)
        seen = np.bincount(seats.device) >= LEAST_SEATS
        for fitted in _fits(seats, table, pattern):
            likely = fitted.chance > 0.5
            if not standard.members <= likely.sum() <= LARGEST_SHARE * len(likely):
                continue
            least = standard.copies_gap if _copying(seats, table[1], likely) >= COPYING else standard.gap
            if fitted.gap < least or fitted.blur > standard.blur:
                continue
            sharp = len(usable) >= SETTLED or fitted.blur <= EARLY_BLUR * standard.blur
            if sharp:
                fitting.add(pattern)
            proven = sharp & seen & (fitted.chance > CERTAIN) & (fitted.part > LEAST_PART)
            for place in np.flatnonzero(likely):
                number, chance = int(seats.devices[place]), float(fitted.chance[place])
                if proven[place] or number not in found:
                    found[number] = Leaning(
                        chance, bool(proven[place]), pattern is Pattern.AGAINST, fitted.gap
                    )
    return found


def still_leaning(totals: Floats, sizes: Floats, trusted: Flags, held: Flags) -> Flags:
    """Which of a round's sums hold a member that pulls against the trusted ones, or along with the held ones."""
    if not trusted.any():
        return np.zeros(len(totals), np.bool_)
    drag = drag_of(totals, trusted)
    leaning = drag - sizes * np.median((drag / sizes)[trusted]) > LEAST_PART * STANDARDS[Pattern.AGAINST].gap
    if held.any():
        usual = totals[trusted].sum(axis=0) / sizes[trusted].sum()
        offset = totals[held].sum(axis=0) / sizes[held].sum() - usual
        if (gap := float(np.linalg.norm(offset))) >= STANDARDS[Pattern.EACH].copies_gap:
            leaning |= totals @ offset - sizes * (usual @ offset) > gap**2 / 2
    return np.asarray(leaning & ~trusted)


def _fits(seats: Seats, table: Doubles, pattern: Pattern) -> Iterator[Fit]:
    if pattern is Pattern.AGAINST:
        drag = seats.centred(table[0])
        yield fit(seats, drag[None], seats.by_device(drag[seats.cohort]), pattern)
        return
    places = np.stack([seats.centred(axis) for axis in table[2:]])
    for start in starts(seats, places):
        yield fit(seats, places, start, pattern)


def _copying(seats: Seats, scatter: Doubles, members: Flags) -> float:
    """How much of an outsider's scatter a member lacks: about 1 for copies, and 0 for honest devices."""
    inside = seats.by_cohort(members[seats.device].astype(np.float64))
    relative = scatter * (seats.by_sitting(seats.size) / (seats.by_sitting(scatter) + 1e-12))[seats.sitting]
    of_member, of_outsider = np.linalg.lstsq(np.column_stack([inside, seats.size - inside]), relative)[0]
    return float(1 - of_member / of_outsider) if of_outsider > 0 else 0.0
