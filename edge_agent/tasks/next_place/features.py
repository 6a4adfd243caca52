"""Chooses the candidates for a person's next place, and describes each by that person's own past.

Visit `at` is predicted from the visits before it. Nothing of it is read, not even its time.
"""

import math
from typing import NamedTuple

import numpy as np

from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.kernels.jit import inlined, kernel
from fleet_core.next_place import CATEGORY_SHARES, FEATURES, OWN_SLOTS, SHARES, SLOTS

MEMORY = 600  # visits looked back on
UNKNOWN_KM = 3.0
_BREAK_H = 6.0
_SHARES = len(SHARES)
_OF_PLACE = _SHARES - CATEGORY_SHARES
_FIRST, _LAST, _RETURNS, _NEWEST, _NEXT = range(5)  # what is kept of each place
_MOST_BACK = 12  # a person's habits: how often they go back each number of visits, and then three more
_NEW, _SAME_MOVE, _BREAK = range(_MOST_BACK + 1, _MOST_BACK + 4)


class Trail(NamedTuple):
    """A person's visits, with their places and those nearby numbered from 0."""

    place: Indices  # (visits,)
    hours: Doubles  # (visits,) for gaps
    local_hours: Doubles  # (visits,)
    points_km: Doubles  # (places, 3)
    category: Indices  # (places,) numbered from 0, or -1
    nearby: Indices  # (places, any) nearest first, padded with -1


def describe(trail: Trail, at: Indices) -> tuple[Indices, Floats]:
    """Candidates (examples, SLOTS), -1 in empty slots, and their features (examples, SLOTS, FEATURES)."""
    candidates = np.full((len(at), SLOTS), -1, np.int64)
    features = np.zeros((len(at), SLOTS, FEATURES), np.float32)
    _describe(trail, np.array(at, np.int64), candidates, features)
    return candidates, features


@kernel
def _describe(trail: Trail, at: Indices, candidates: Indices, features: Floats) -> None:
    places = len(trail.category)
    sums, kinds = np.zeros((places, _OF_PLACE)), np.zeros((trail.category.max() + 2, CATEGORY_SHARES))
    seen, totals = np.zeros((places, 5), np.int64), np.zeros(_SHARES)
    for row in range(len(at)):
        sums[:], kinds[:], seen[:], totals[:] = 0, 0, 0, 0
        now = at[row] - 1
        habits = _count(trail, now, sums, kinds, seen)
        for place in range(places):
            for share in range(_OF_PLACE):
                totals[share] += sums[place, share]
        for kind in range(len(kinds) - 1):
            for share in range(CATEGORY_SHARES):
                totals[_OF_PLACE + share] += kinds[kind, share]
        _choose(trail, now, sums, totals, candidates[row])
        _write(trail, now, sums, kinds, seen, totals, habits, candidates[row], features[row])


@inlined
def _apart(hours: float, period: float) -> float:
    """From the nearest multiple of the period, with its sign."""
    return hours - period * math.floor(hours / period + 0.5)


@inlined
def _bell(x: float) -> float:
    return 1 / (1 + x * x) ** 2


@inlined
def _alike(a_h: float, b_h: float, slack_h: float) -> float:
    return _bell(3 * (a_h - b_h) / (a_h + b_h + 2 * slack_h))


@inlined
def distance_km(trail: Trail, a: int, b: int) -> float:
    p = trail.points_km
    km = math.sqrt((p[a, 0] - p[b, 0]) ** 2 + (p[a, 1] - p[b, 1]) ** 2 + (p[a, 2] - p[b, 2]) ** 2)
    return 0.0 if a == b else UNKNOWN_KM if math.isnan(km) else km


@kernel
def _count(trail: Trail, now: int, sums: Doubles, kinds: Doubles, seen: Indices) -> Doubles:
    """Fills the weighted counts, in the order of SHARES. Returns the person's habits, as shares."""
    place, hours, local = trail.place, trail.hours, trail.local_hours
    here, left_h, breaks, alike = place[now], -1e9, 0.15, 0.3
    oldest, habits, total = max(now + 1 - MEMORY, 0), np.zeros(_BREAK + 1), 1.0
    last_gap_h = hours[now] - hours[max(now - 1, 0)]
    for j in range(oldest, now + 1):
        seen[place[j], _NEWEST] = j
    for j in range(oldest, now + 1):
        p, kind, back, age_h = place[j], trail.category[place[j]], now - j, hours[now] - hours[j]
        fresh, lately = 1 / (1 + back / 40), _bell(back / 40)
        ahead_h = _apart(local[j] - local[now], 24.0)
        earlier_day = fresh if age_h > 12 else 0.0
        as_long = 0.0
        if sums[p, 0]:
            last = seen[p, _LAST]
            seen[p, _RETURNS] += hours[j] - hours[last] < 12
            habits[min(j - 1 - last, _MOST_BACK)] += fresh
            as_long = fresh * _alike(hours[j - 1] - hours[last], hours[now] - hours[seen[p, _NEWEST]], 3.0)
        else:
            seen[p, _FIRST] = j
            habits[_NEW] += fresh
        seen[p, _LAST], total = j, total + fresh
        sums[p, 0] += 1
        sums[p, 1] += _bell(back / 8)
        sums[p, 2] += lately
        sums[p, 3] += 1 / (1 + age_h / 120) ** 2
        sums[p, 13] += earlier_day * _bell((ahead_h - 1) / 1.5)
        sums[p, 14] += earlier_day * _bell((ahead_h - 5) / 4)
        sums[p, 15] += earlier_day * _bell((ahead_h + 2) / 2)
        sums[p, 16] += fresh if j < now and place[j + 1] == here else 0.0
        sums[p, 17] += fresh if hours[j] - left_h < _BREAK_H else 0.0
        sums[p, 18] += _bell(age_h / 12)
        kinds[kind, 0] += fresh
        left_h = hours[j] if p == here else left_h
        if j == 0:
            continue
        before, gap_h = place[j - 1], hours[j] - hours[j - 1]
        same_hour = fresh * _bell(_apart(local[j - 1] - local[now], 24.0) / 2.5)
        if before == here:
            sums[p, 4] += 1
            sums[p, 5] += lately
            sums[p, 7] += same_hour
            for other in range(len(sums)):
                sums[other, 21] *= 0.6
            sums[p, 21] += 2
            sums[p, 23] += fresh * _alike(hours[j - 1] - hours[max(j - 2, 0)], last_gap_h, 0.2)
            sums[p, 26] += as_long
            if j > 1 and place[j - 2] == place[now - 1]:
                sums[p, 6] += fresh
                sums[p, 20] += fresh if j > 2 and place[j - 3] == place[now - 2] else 0.0
        sums[p, 8] += same_hour
        sums[p, 9] += _bell(_apart(local[j - 1] - local[now], 168.0) / 5) if age_h > 72 else 0.0
        near = 1 / (1 + (distance_km(trail, before, here) / 0.4) ** 2)
        sums[p, 10] += fresh * near
        sums[p, 22] += same_hour * near
        sums[p, 24] += fresh if j > 1 and place[j - 2] == place[now - 1] else 0.0
        sums[p, 25] += as_long
        habits[_SAME_MOVE] += fresh if seen[before, _NEXT] == p + 1 else 0.0
        seen[before, _NEXT] = p + 1
        since_h = local[now] - local[j - 1]
        if since_h >= 24 and since_h - 24 * math.floor(since_h / 24) < gap_h:
            sums[p, 11] += fresh
            kinds[kind, 2] += fresh
        if since_h >= 168 and since_h - 168 * math.floor(since_h / 168) < gap_h:
            sums[p, 12] += fresh
        sums[p, 19] += fresh if gap_h > _BREAK_H else 0.0
        kinds[kind, 1] += fresh if trail.category[before] == trail.category[here] else 0.0
        weight = same_hour * (1.0 if before == here else 0.3)
        breaks, alike = breaks + weight * (gap_h > _BREAK_H), alike + weight
    habits /= total
    habits[_BREAK] = breaks / alike
    return habits


@kernel
def _choose(trail: Trail, now: int, sums: Doubles, totals: Doubles, slots: Indices) -> None:
    """A rough score picks the own places. Slots that they leave go to new places too."""
    filled, best = 0, np.zeros(OWN_SLOTS + 1)
    for place in range(len(sums)):
        if sums[place, 0]:
            rough = 0.0
            for share in (0, 2, 4, 8, 10):
                rough += sums[place, share] / (totals[share] + 1)
            slot = filled
            while slot and best[slot - 1] < rough:
                best[slot], slots[slot] = best[slot - 1], slots[slot - 1]
                slot -= 1
            best[slot], slots[slot] = rough, place
            filled = min(filled + 1, OWN_SLOTS)
    slots[filled] = -1
    for place in trail.nearby[trail.place[now]]:
        if filled < SLOTS and place >= 0 and not sums[place, 0]:
            slots[filled] = place
            filled += 1


@kernel
def _write(
    trail: Trail,
    now: int,
    sums: Doubles,
    kinds: Doubles,
    seen: Indices,
    totals: Doubles,
    habits: Doubles,
    slots: Indices,
    out: Floats,
) -> None:
    """Scales are fixed, so that no statistic of the fleet is needed. Most features lie within 1 of 0."""
    hours, previous = trail.hours, max(now - 1, 0)
    here, before = trail.place[now], trail.place[previous]
    moment = (
        math.log(totals[0]) / 3 - 1.3,
        math.log1p(totals[4]) / 2 - 0.7,
        math.log(hours[now] - hours[previous] + 0.1) / 4 - 0.3,
        math.log(totals[18]) / 2 - 0.3,
        2 * habits[_BREAK] - 1,
        4 * habits[_SAME_MOVE] - 0.7,
        3 * habits[_NEW] - 1,
    )
    for slot in range(SLOTS):
        p = slots[slot]
        if p < 0:
            break
        for share in range(_OF_PLACE):
            out[slot, share] = 2 * math.sqrt(sums[p, share] / (totals[share] + 0.5))
        if trail.category[p] >= 0:
            for share in range(CATEGORY_SHARES):
                part = kinds[trail.category[p], share] / (totals[_OF_PLACE + share] + 0.5)
                out[slot, _OF_PLACE + share] = math.sqrt(part)
        k, visits, last = _SHARES, sums[p, 0], seen[p, _LAST]
        if visits:
            age_h = hours[now] - hours[last]
            usual_h = (hours[last] - hours[seen[p, _FIRST]] + 72) / visits
            out[slot, k] = math.log(visits) / 2 - 0.3
            out[slot, k + 1] = math.log1p(now - last) / 2 - 1.3
            out[slot, k + 2] = math.log1p(age_h / 6) / 2 - 1.3
            out[slot, k + 3] = math.log(age_h / usual_h + 0.1) / 2
            out[slot, k + 9] = _bell(_apart(trail.local_hours[last] - trail.local_hours[now] - 1, 24.0) / 3)
            out[slot, k + 10] = 2 * seen[p, _RETURNS] / (visits + 1) if age_h < 12 else 0.0
            out[slot, k + 11] = 3 * math.sqrt(habits[now - last]) if now - last < _MOST_BACK else 0.0
        out[slot, k + 4], out[slot, k + 5], out[slot, k + 6] = p == here, p == before, not visits
        out[slot, k + 7] = math.log(distance_km(trail, p, here) + 0.05) / 3
        out[slot, k + 8] = math.log(distance_km(trail, p, before) + 0.05) / 3
        for index in range(len(moment)):
            out[slot, FEATURES - len(moment) + index] = moment[index]
