"""What a person's other segments, labelled or not, say of this one. None of it leaves the device.

People keep to a few modes, and make the same journey in the same way.
"""

import numpy as np

from edge_agent.tasks.mode.profiles import USUAL_MIX
from edge_agent.tasks.mode.segments import Segments
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.roads.geometry import great_circle_m

STRANGERS = 10.0  # segments of the usual mix, against which a person's own are weighed
MIX_STEPS = 5
TWIN_M = 300.0  # between the ends of two makings of one journey, in either direction
TWIN_SPEED = 0.4  # and between their top speeds, on a log scale
TWIN_ODDS = 4.0  # the most that one twin can say, as log odds
CHUNK = 256


def chances_of(logits: Floats) -> Doubles:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def own_mix(chances: Doubles) -> Doubles:
    """Log odds of the person's mix of modes over the usual one, by EM (Saerens et al. 2002)."""
    mix = USUAL_MIX
    for _ in range(MIX_STEPS):
        adapted = chances * (mix / USUAL_MIX)
        counts = (adapted / adapted.sum(axis=1, keepdims=True)).sum(axis=0)
        mix = (counts + STRANGERS * USUAL_MIX) / (len(chances) + STRANGERS)
    return np.asarray(np.log(mix / USUAL_MIX).clip(-2, 2))


def twins(asked: Segments, others: Segments) -> tuple[Indices, Indices]:
    """Pairs (asked, other) that make the same journey at different times."""
    found = [np.empty((0, 2), np.int64)]
    latitudes = [np.sort(one.ends[:, :, 0], axis=1) for one in (asked, others)]
    for first in range(0, len(asked), CHUNK):
        close = (
            np.abs(latitudes[0][first : first + CHUNK, None] - latitudes[1]).max(axis=2) < TWIN_M / 111_000
        )
        found.append(np.argwhere(close) + np.array([first, 0]))
    one, other = np.concatenate(found).T
    own, theirs = asked.ends[one], others.ends[other]
    apart_m = np.minimum(*(great_circle_m(own, ends).max(axis=1) for ends in (theirs, theirs[:, ::-1])))
    alike = np.abs(asked.features[one, 0] - others.features[other, 0]) < TWIN_SPEED
    overlap = asked.span_s[one, 0] <= others.span_s[other, 1]
    overlap &= asked.span_s[one, 1] >= others.span_s[other, 0]
    keep = (apart_m < TWIN_M) & alike & ~overlap
    return one[keep], other[keep]


def habit_votes(count: int, pairs: tuple[Indices, Indices], chances: Doubles) -> Floats:
    """(count, 2, modes): the person's mix and the twins' verdict, given the `chances` of the others."""
    odds = np.log(chances / chances.max(axis=1, keepdims=True) + 1e-30).clip(-TWIN_ODDS)
    verdict = np.zeros((count, len(USUAL_MIX)))
    np.add.at(verdict, pairs[0], odds[pairs[1]])
    verdict /= 1 + np.bincount(pairs[0], minlength=count)[:, None]
    return np.stack([np.broadcast_to(own_mix(chances), verdict.shape), verdict], axis=1).astype(np.float32)
