"""Finds a minority that pulls one way while it stays within the norm bound, by regression on membership.

The model: in each round, every member of a faction adds the same offset to its cohort's sum. Offsets and
membership are fitted in turn (EM, with belief propagation over the seats). Honest fleets differ along some
axes too, but by degrees, so a faction counts only if it stands both far and sharply apart.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coordinator.trust.bearings import AXES, Bearings, drag_of
from coordinator.trust.seats import Seats
from fleet_core.arrays import Doubles, Flags, Floats

LEAST_SEATS = 3  # of a device, before it can be told from its company
LEAST_SPARE = 10  # cohorts, beyond one a sitting
LARGEST_SHARE = 0.4
SWEEPS = 16
CERTAIN = 0.99
LEAST_PART = 0.7  # of the faction's offset, that a member must show itself


@dataclass(frozen=True)
class Standard:
    """What a faction must meet to be suspected."""

    members: int
    gap: float  # least offset, in clips
    blur: float  # most scatter of a device about its side, as a share of the offset


COLLUDING = Standard(members=2, gap=0.6, blur=0.17)
OPPOSING = Standard(members=1, gap=0.6, blur=0.22)
# Over few sittings some set of devices always fits, so proof takes a sharper fit until there are this many.
SETTLED = 8
EARLY_BLUR, SETTLED_BLUR = 0.6, 0.9  # shares of the standard's blur


@dataclass(frozen=True)
class Leaning:
    chance: float
    proven: bool
    opposing: bool  # against the fleet, rather than along an axis of the faction's own
    gap: float


@dataclass(frozen=True)
class _Fit:
    chance: Doubles  # (D,)
    part: Doubles  # (D,): each device's own offset, as a share of the faction's
    gap: float
    blur: float


def leanings(history: Sequence[Bearings]) -> dict[int, Leaning]:
    """By device number, for the likely members of factions."""
    found: dict[int, Leaning] = {}
    for opposing, standard in ((True, OPPOSING), (False, COLLUDING)):
        usable = [one for one in history if opposing or any(one.axes)]
        if len(usable) < LEAST_SEATS or sum(len(one.cohorts) - 1 for one in usable) < LEAST_SPARE:
            continue
        seats = Seats.of(usable)
        seen = np.bincount(seats.device) >= LEAST_SEATS
        for fit in _fits(seats, usable, opposing):
            likely = fit.chance > 0.5
            if not standard.members <= likely.sum() <= LARGEST_SHARE * len(likely):
                continue
            if fit.gap < standard.gap or fit.blur > standard.blur:
                continue
            sharp = fit.blur <= standard.blur * (SETTLED_BLUR if len(usable) >= SETTLED else EARLY_BLUR)
            proven = sharp & seen & (fit.chance > CERTAIN) & (fit.part > LEAST_PART)
            for place in np.flatnonzero(likely):
                number = int(seats.devices[place])
                if proven[place] or number not in found:
                    found[number] = Leaning(float(fit.chance[place]), bool(proven[place]), opposing, fit.gap)
    return found


def still_leaning(totals: Floats, sizes: Floats, trusted: Flags, held: Flags) -> Flags:
    """Which of a round's sums hold a member that pulls against the trusted ones, or along with the held ones."""
    if not trusted.any():
        return np.zeros(len(totals), np.bool_)
    drag = drag_of(totals, trusted)
    leaning = drag - sizes * np.median((drag / sizes)[trusted]) > LEAST_PART * OPPOSING.gap
    if held.any():
        usual = totals[trusted].sum(axis=0) / sizes[trusted].sum()
        offset = totals[held].sum(axis=0) / sizes[held].sum() - usual
        if (gap := float(np.linalg.norm(offset))) >= COLLUDING.gap:
            leaning |= totals @ offset - sizes * (usual @ offset) > gap**2 / 2
    return np.asarray(leaning & ~trusted)


def _fits(seats: Seats, history: Sequence[Bearings], opposing: bool) -> Iterator[_Fit]:
    data = b"".join(one.drag if opposing else one.axes for one in history)
    columns = np.frombuffer(data, np.float32).reshape(-1, 1 if opposing else AXES).T
    places = np.stack([seats.centred(column.astype(np.float64)) for column in columns])
    if opposing:
        yield _fit(seats, places, seats.by_device(places[0, seats.cohort]), fixed_axis=True)
        return
    for start in _device_axes(seats, places):
        yield _fit(seats, places, start, fixed_axis=False)
        yield _fit(seats, places, -start, fixed_axis=False)


def _device_axes(seats: Seats, places: Doubles) -> Doubles:
    """(2, D): the two ways of scoring devices that explain most of the cohorts' places, over all sittings."""
    loads = np.zeros((len(seats.devices), seats.sitting[-1] + 1, len(places)))
    np.add.at(loads, (seats.device, seats.sitting[seats.cohort]), places.T[seats.cohort])
    flat = loads.reshape(len(loads), -1)
    return np.asarray((flat @ np.linalg.eigh(flat.T @ flat).eigenvectors[:, -2:]).T)


def _fit(seats: Seats, places: Doubles, start: Doubles, fixed_axis: bool) -> _Fit:
    """`places` is (axes, C). On a fixed axis the offset is positive, and the same in every sitting."""
    chance = _logistic(2 * (start - start.mean()) / (start.std() + 1e-12) - 2)
    messages, elsewhere = np.zeros(len(seats.device)), chance[seats.device]
    spare = 1 - (seats.sitting[-1] + 1) * (1 if fixed_axis else 2) / len(seats.size)
    for sweep in range(SWEEPS):
        members = seats.centred(seats.by_cohort(chance[seats.device]))
        doubt = seats.by_cohort((chance * (1 - chance))[seats.device])
        gap, along = _offsets(seats, places, members, fixed_axis)
        scatter = float(((along - gap * members) ** 2).sum() / seats.size.sum() / spare) + 1e-4

        # What each cohort says of each member, given what other cohorts say of the rest.
        unsure, at = elsewhere * (1 - elsewhere), seats.cohort
        excess = (along - gap * seats.centred(seats.by_cohort(elsewhere)))[at] + gap[at] * elsewhere
        variance = (scatter * seats.size + gap**2 * seats.by_cohort(unsure))[at] - gap[at] ** 2 * unsure
        said = gap[at] * (excess - gap[at] / 2) / variance
        messages = (messages + said) / 2 if sweep else said
        share = min(max(float(chance.mean()), 0.02), 0.3)
        odds = np.log(share / (1 - share)) + seats.by_device(messages)
        chance, elsewhere = _logistic(odds), _logistic(odds[seats.device] - messages)

    part = seats.by_device(gap[at] * excess) / (seats.by_device(gap[at] ** 2) + 1e-12)
    typical = float(np.sqrt((gap**4).sum() / ((gap**2).sum() + 1e-12)))
    unexplained = scatter + float((gap**2 * doubt).sum() / seats.size.sum())
    return _Fit(chance, part, typical, unexplained**0.5 / (typical + 1e-12))


def _offsets(seats: Seats, places: Doubles, members: Doubles, fixed_axis: bool) -> tuple[Doubles, Doubles]:
    """For each cohort: the length of the faction's offset in its sitting, and its own place along it."""
    if fixed_axis:
        slope = max(float(members @ places[0]), 0.0) / (float(members @ members) + 0.1)
        return np.full(len(members), slope), places[0]
    offsets = np.stack([seats.by_sitting(members * row) for row in places])
    offsets = (offsets / (seats.by_sitting(members**2) + 0.1))[:, seats.sitting]
    gap = np.linalg.norm(offsets, axis=0)
    return gap, (places * offsets).sum(axis=0) / (gap + 1e-12)


def _logistic(odds: Doubles) -> Doubles:
    return np.asarray(1 / (1 + np.exp(-odds.clip(-30, 30))))
