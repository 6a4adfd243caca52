"""Regresses cohorts' places on membership, for one faction that moves them all the same way in each sitting.

The offset and the members are fitted in turn: EM, with belief propagation over the seats.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from coordinator.trust.seats import Seats
from fleet_core.arrays import Doubles, Flags

SWEEPS = 14
ATTENDANCE = 0.35  # of the faction's fullest sitting
TYPICAL = 0.6  # the quantile of the sittings' offsets that stands for them all


class Pattern(Enum):
    AGAINST = auto()  # each member adds one positive offset, on a given axis
    EACH = auto()  # each member adds the sitting's offset, in any direction
    SHARED = auto()  # members who meet in a cohort split the offset between them


@dataclass(frozen=True)
class Fit:
    chance: Doubles  # (D,): of being a member
    part: Doubles  # (D,): each device's own offset, as a share of the faction's
    gap: float  # the offset's length
    blur: float  # what is left unexplained, for each seat, as a share of the offset


def starts(seats: Seats, places: Doubles) -> Doubles:
    """(4, D): the two ways of scoring devices that explain most of `places` (axes, C), each with both signs."""
    loads = np.zeros((len(seats.devices), seats.sitting[-1] + 1, len(places)))
    np.add.at(loads, (seats.device, seats.sitting[seats.cohort]), places.T[seats.cohort])
    flat = loads.reshape(len(loads), -1)
    leading = (flat @ np.linalg.eigh(flat.T @ flat).eigenvectors[:, -2:]).T
    return np.concatenate([leading, -leading])


def fit(seats: Seats, places: Doubles, start: Doubles, pattern: Pattern) -> Fit:
    """`places` (axes, C) are centred in each sitting. Devices that score high in `start` are tried first."""
    at, fitted = seats.cohort, (seats.sitting[-1] + 1) * (1 if pattern is Pattern.AGAINST else 2)
    freedom = seats.size.sum() * max(1 - fitted / len(seats.size), 0.1)
    chance = _logistic(2 * (start - start.mean()) / (start.std() + 1e-12) - 2)
    messages, elsewhere = np.zeros(len(at)), chance[seats.device]
    for sweep in range(SWEEPS):
        offsets, doubt = _expected(seats, chance[seats.device], pattern)
        centred = seats.centred(offsets)
        gap, along = _direction(seats, places, centred, pattern)
        gap = gap * _attended(seats, offsets) if pattern is not Pattern.AGAINST else gap
        scatter = float(((along - gap * centred) ** 2).sum() / freedom) + 1e-4
        along = along + gap * (offsets - centred)  # now 0 for a cohort without members
        listen = _hear_shared if pattern is Pattern.SHARED else _hear_added
        said, shown, room = listen(seats, elsewhere, along[at], gap[at], scatter * seats.size[at])
        messages = (messages + said) / 2 if sweep else said
        share = min(max(float(chance.mean()), 0.02), 0.3)
        odds = np.log(share / (1 - share)) + seats.by_device(messages)
        chance, elsewhere = _logistic(odds), _logistic(odds[seats.device] - messages)

    part = seats.by_device(room * gap[at] * shown) / (seats.by_device(room * gap[at] ** 2) + 1e-12)
    # Any one sitting can be fitted by some set of devices, so the longest offsets must not set the measure.
    typical = float(np.quantile(gap, TYPICAL))
    unexplained = (along - gap * offsets) ** 2 + gap**2 * doubt
    return Fit(chance, part, typical, float(unexplained.sum() / freedom) ** 0.5 / (typical + 1e-12))


def _expected(seats: Seats, chance: Doubles, pattern: Pattern) -> tuple[Doubles, Doubles]:
    """The mean and variance of how many offsets each cohort holds, from each seat's chance."""
    if pattern is not Pattern.SHARED:
        return seats.by_cohort(chance), seats.by_cohort(chance * (1 - chance))
    none = np.exp(seats.by_cohort(np.log1p(-chance)))
    return 1 - none, none * (1 - none)


def _attended(seats: Seats, offsets: Doubles) -> Flags:
    """By cohort: whether most of the faction sat. Without it, any one device would define the offset itself."""
    share = seats.by_sitting(offsets) / seats.by_sitting(seats.size)
    return np.asarray(share >= ATTENDANCE * share.max())[seats.sitting]


def _direction(seats: Seats, places: Doubles, offsets: Doubles, pattern: Pattern) -> tuple[Doubles, Doubles]:
    """For each cohort: the length of the offset in its sitting, and its own place along it."""
    if pattern is Pattern.AGAINST:
        slope = max(float(offsets @ places[0]), 0.0) / (float(offsets @ offsets) + 0.1)
        return np.full(len(offsets), slope), places[0]
    slopes = np.stack([seats.by_sitting(offsets * row) for row in places])
    slopes = (slopes / (seats.by_sitting(offsets**2) + 0.1))[:, seats.sitting]
    gap = np.linalg.norm(slopes, axis=0)
    return gap, (places * slopes).sum(axis=0) / (gap + 1e-12)


def _hear_added(
    seats: Seats, elsewhere: Doubles, along: Doubles, gap: Doubles, variance: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    """By seat: the log odds that its cohort gives it, the offset that it shows, and its room to show one."""
    unsure = elsewhere * (1 - elsewhere)
    shown = along - gap * (seats.by_cohort(elsewhere)[seats.cohort] - elsewhere)
    variance = variance + gap**2 * (seats.by_cohort(unsure)[seats.cohort] - unsure)
    return gap * (shown - gap / 2) / variance, shown, np.ones_like(gap)


def _hear_shared(
    seats: Seats, elsewhere: Doubles, along: Doubles, gap: Doubles, variance: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    clear = np.log1p(-elsewhere)
    alone = np.exp(seats.by_cohort(clear)[seats.cohort] - clear).clip(0, 1)
    against = np.exp((gap * (gap / 2 - along) / variance).clip(-6, 6))  # no one cohort settles it
    return -np.log(alone * against + 1 - alone), along, alone


def _logistic(odds: Doubles) -> Doubles:
    return np.asarray(1 / (1 + np.exp(-odds.clip(-30, 30))))
