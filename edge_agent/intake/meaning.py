"""What the readings measure, and which of them are codes for "no reading"."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_agent.intake import vocabulary
from edge_agent.intake.readings import Readings
from edge_agent.intake.settings import DataSettings, Quantity
from fleet_core.arrays import Floats
from fleet_core.errors import InputError


def find_meaning(
    files: Sequence[Readings], settings: DataSettings, notes: list[str]
) -> tuple[Quantity | None, str]:
    """The quantity and the unit, which all files must share. Readings are never converted."""
    quantities = {file.quantity: file.place for file in files if file.quantity}
    units = {file.unit: file.place for file in files if file.unit}
    for found in (quantities if not settings.quantity else {}, units):
        if len(found) > 1:
            (one, here), (other, there) = list(found.items())[:2]
            raise InputError(
                f"{there}: holds {other}, but {here} holds {one}. Give files of one kind and unit"
            )
    unit = settings.unit or next(iter(units), "")
    quantity = (
        settings.quantity
        or next(iter(quantities), None)
        or vocabulary.quantity(unit.replace("/h", "h") if "km" in unit else unit)
    )
    if quantity is None and all(file.wide for file in files) and _looks_like_speed(files[0].values):
        notes.append("The readings look like speeds. If they are not, set data.quantity.")
        quantity = "speed"
    return quantity, unit


def drop_codes(files: Sequence[Readings], quantity: Quantity | None, notes: list[str]) -> list[Readings]:
    """No traffic reading is negative. In a matrix of speeds, 0 is how the benchmarks mark a gap."""
    negative = sum(np.count_nonzero(file.values < 0) for file in files)
    if negative:
        notes.append(f"{negative:,} negative readings, such as the code -1, count as missing.")
    zeros = sum(np.count_nonzero(file.values == 0) for file in files)
    zero_is_gap = quantity == "speed" and all(file.wide for file in files)
    if zeros and zero_is_gap:
        notes.append(f"{zeros:,} speeds of 0 count as missing.")
    elif zeros and quantity in (None, "speed"):
        notes.append(f"{zeros:,} zeros count as readings. If 0 marks a gap, set data.missing=0.")
    gap = np.less_equal if zero_is_gap else np.less
    return [
        replace(file, values=np.where(gap(file.values, 0), np.float32(np.nan), file.values)) for file in files
    ]


def _looks_like_speed(values: Floats) -> bool:
    """Mean speeds have fractions and crowd under a limit. Counts are whole, and fall away every night."""
    sample = values[:: max(1, len(values) // 997)]
    sample = sample[sample > 0]
    if len(sample) < 20:
        return False
    low, middle, high = np.quantile(sample, [0.25, 0.5, 0.99])
    return bool((sample % 1 != 0).mean() > 0.3 and middle > 20 and high < 160 and low > 0.4 * high)
