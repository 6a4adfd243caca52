"""Tries every protection on a trace, and picks the most useful one within a limit on risk, as EDEN does.

EDEN is by Khalfoun, Ben Mokhtar, Bouchenak and Nitu (2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.protection.protections import PROTECTIONS, Protection, telling_points, utility
from edge_agent.protection.risk import Decoys
from fleet_core.arrays import Doubles

TRIALS = 8  # draws of a protection's noise. What is shared is a further draw, which nothing has selected
MOST_RISK, LEAST_UTILITY = 0.1, 0.1


@dataclass(frozen=True)
class Assessment:
    protection: Protection
    risk: float
    utility: float


def assess(
    trace: Doubles, past: Doubles, decoys: Decoys, people: int, rng: np.random.Generator
) -> list[Assessment]:
    """The most useful first."""
    telling = telling_points(trace, past)
    kinds = np.repeat(np.arange(len(PROTECTIONS)), [TRIALS if one.noise_m else 1 for one in PROTECTIONS])
    trials = np.stack([PROTECTIONS[kind].apply(trace, telling, rng.random) for kind in kinds])
    risks, uses = decoys.risks(trials, past, people), utility(trace, trials)
    found = [
        Assessment(
            one,
            float(risks[:, kinds == n].mean(axis=1).max()),
            float(uses[kinds == n].mean()),
        )
        for n, one in enumerate(PROTECTIONS)
    ]
    return sorted(found, key=lambda one: -one.utility)


def lightest(
    assessed: Sequence[Assessment], most_risk: float = MOST_RISK, least_utility: float = LEAST_UTILITY
) -> Assessment | None:
    """None if no protection is both safe enough and worth sharing."""
    enough = (
        one for one in assessed if one.risk <= most_risk and one.utility >= least_utility and one.utility
    )
    return next(enough, None)
