"""Readings from faulty detectors. Both faults get past a device's own cleaning.

Cleaning divides each sensor by its level and sets aside long runs of one value, so a constant gain or a
perfectly frozen reading would test nothing.
"""

from dataclasses import replace

import numpy as np

from edge_agent.intake.series import Series
from fleet_core.arrays import Indices

GAINS = (0.6, 1.4)
GAIN_HOLDS_S = 1800
STUCK_FOR_S = 12 * 3600
FLICKER = 0.002  # of the reading: its last digit


def miscalibrated(series: Series, rng: np.random.Generator) -> Series:
    """Each detector's gain jumps to a new value every half hour."""
    spell = _spells(series, GAIN_HOLDS_S)
    gains = rng.uniform(*GAINS, (spell[-1] + 1, len(series.sensors)))
    return replace(series, values=(series.values * gains[spell]).astype(np.float32))


def stuck(series: Series, rng: np.random.Generator) -> Series:
    """Each detector repeats one reading for half a day at a time, but for its last digit."""
    spell = _spells(series, STUCK_FOR_S)
    held = series.values[np.searchsorted(spell, spell)]
    return replace(
        series, values=(held * rng.uniform(1 - FLICKER, 1 + FLICKER, held.shape)).astype(np.float32)
    )


def _spells(series: Series, length_s: int) -> Indices:
    return np.arange(len(series.values), dtype=np.int64) // max(length_s // series.step_s, 2)
