"""What one file holds, before the files are joined on a grid of time steps."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_agent.intake import vocabulary
from edge_agent.intake.series import Tally
from edge_agent.intake.settings import Quantity
from edge_agent.intake.stamps import Stamps
from edge_agent.intake.table import listing
from fleet_core.arrays import Doubles, Floats, Indices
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
    others: dict[str, Tally] = field(default_factory=dict)  # the values that were not chosen


class SeveralValuesError(InputError):
    """The data is sound, but `data.value` must say which of its values is meant."""

    def __init__(self, message: str, likeliest: str = "") -> None:
        super().__init__(message)
        self.likeliest = likeliest


def tally(values: Floats | Doubles) -> Tally:
    """Negative values are codes, and do not count."""
    valid = values >= 0
    return Tally(int(valid.sum()), float(values.sum(where=valid, dtype=np.float64)))


def side_by_side(count: int) -> Indices:
    """The `columns` of a wide table."""
    return np.arange(count, dtype=np.int64)[None]


def choose_value(place: str, names: Sequence[str], wanted: str | None) -> int:
    """Which of several kinds of reading to forecast: the only one, or the one that `data.value` picks."""
    fitting = _of_kind(names, wanted) if wanted else range(len(names))
    if len(fitting) == 1:
        return fitting[0]
    options = [names[index] for index in fitting] or list(names)
    likeliest = options[(_of_kind(options, "flow") or [0])[0]]
    fix = f"{listing(options)}. Choose one, as in --set {shlex.quote(f'data.value={likeliest[:60]}')}"
    if wanted:
        raise InputError(f"{place}: no single value matches data.value={wanted!r}: {fix}")
    raise SeveralValuesError(f"{place}: several values could be forecast: {fix}", likeliest)


def _of_kind(names: Sequence[str], wanted: str) -> list[int]:
    """Of a total and its classes, "flow" means the total."""
    fitting = [index for index, name in enumerate(names) if vocabulary.is_kind(name, wanted)]
    totals = [i for i in fitting if {"total", "sum", "all", "kfz"} & set(vocabulary.words(names[i]))]
    totals = [index for index in totals if not any(map(str.isdigit, names[index]))]
    return totals if len(totals) == 1 else fitting
