"""One party's columns of a table that is split by columns: an id, then numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.table import listing
from edge_agent.tasks.map_matching import columns
from edge_agent.vertical.task import VerticalData
from fleet_core.arrays import Floats
from fleet_core.errors import InputError
from fleet_core.vertical.ids import normalize
from fleet_core.vertical.plan import Plan


@dataclass(frozen=True)
class Rows:
    names: Sequence[str]  # of the columns, in alphabetical order, so that the files' own does not matter
    people: dict[str, Floats]  # NaN for a blank
    notes: Sequence[str]


def read_rows(settings: VerticalData, plan: Plan) -> Rows:
    """A repeated row counts once. An id with rows that differ is left out, since either may be the wrong one."""
    people: dict[str, Floats] = {}
    names: list[str] | None = None
    notes, disputed = [], set()
    for table in columns.tables([Path(path) for path in settings.paths], settings.files):
        key = columns.required(table, "subscriber", columns.bare_id(table))
        others = sorted(set(range(table.width)) - {key}, key=lambda column: table.names[column].casefold())
        own = [table.names[column].casefold() for column in others]
        if not own or own != (names := names or own):
            raise InputError(
                f"{table.place}: its columns are {listing(table.names)}. Give the id, and the same numbers in each file"
            )
        codes, labels = columns.subscribers(table, key)
        ids = [normalize(label, settings.region or plan.terms.region) for label in labels]
        values = read_numbers(table, others, settings.files).astype(np.float32)
        faults: dict[str, list[int]] = {}
        for line, code, row in zip(table.body.index, codes.tolist(), values, strict=True):
            if not ids[code]:
                faults.setdefault("rows without an id are left out", []).append(line)
            elif not np.array_equal(people.setdefault(ids[code], row), row, equal_nan=True):
                faults.setdefault("ids that are repeated with other values are left out", []).append(line)
                disputed.add(ids[code])
        for fault, (first, *more) in faults.items():
            notes.append(f"{table.place}, line {first}{f' and {len(more):,} more' if more else ''}: {fault}")
    return Rows(names or (), {one: row for one, row in people.items() if one not in disputed}, notes)
