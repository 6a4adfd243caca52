"""What one file holds, before the files are joined on a grid of time steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_agent.intake import vocabulary
from edge_agent.intake.settings import Quantity
from edge_agent.intake.stamps import Stamps
from edge_agent.intake.table import listing
from fleet_core.arrays import Floats, Indices
from fleet_core.errors import InputError


@dataclass(frozen=True)
class Readings:
    """`columns` and the times broadcast against `values`, so wide and long tables are held alike."""

    place: str
    sensors: tuple[str, ...]
    columns: Indices  # into `sensors`: (1, N) for a wide table, (rows, 1) for a long one
    values: Floats  # (rows, N) or (rows, 1); NaN where there is no reading
    stamps: Stamps | None  # None for a bare matrix
    quantity: Quantity | None = None
    unit: str = ""
    wide: bool = False
    named_by_file: bool = False
    usual_step_s: int | None = None  # of the format, for a file with a single time
    signals: dict[str, Floats] = field(default_factory=dict)  # outside signals, each (rows,)
    notes: Sequence[str] = ()
    mapping: dict[str, str | tuple[str, ...]] = field(default_factory=dict)


def side_by_side(count: int) -> Indices:
    """The `columns` of a wide table."""
    return np.arange(count, dtype=np.int64)[None]


def choose_value(place: str, names: Sequence[str], wanted: str | None) -> int:
    """Which of several kinds of reading to forecast: the only one, or the one that `data.value` picks."""
    fitting = list(range(len(names)))
    if wanted:
        fitting = [index for index in fitting if vocabulary.is_kind(names[index], wanted)]
        # Of a total and its classes, "flow" means the total.
        totals = [i for i in fitting if {"total", "all", "kfz"} & set(vocabulary.words(names[i]))]
        totals = [index for index in totals if not any(map(str.isdigit, names[index]))]
        fitting = totals if len(totals) == 1 else fitting
    if len(fitting) == 1:
        return fitting[0]
    options = [names[index] for index in fitting] or list(names)
    problem = (
        f"no single value matches data.value={wanted!r}" if wanted else "several values could be forecast"
    )
    raise InputError(
        f"{place}: {problem}: {listing(options)}. Choose one, as in --set 'data.value={options[0][:60]}'"
    )
