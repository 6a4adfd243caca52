"""Reads options given as JSON, as an app or the trip planner gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edge_agent.intake.table import listing
from edge_agent.tasks.choice.formulas import label_key
from edge_agent.tasks.choice.layout import Attribute, Layout
from edge_agent.tasks.choice.records import EMPTY, Choices, Names
from fleet_core.errors import InputError

Decision = tuple[Sequence[Mapping[str, Any]], int]
"""Options, and which of them was chosen."""


def as_choices(layout: Layout, decisions: Sequence[Decision], traits: Mapping[str, str] = {}) -> Choices:
    kinds = np.full((len(decisions), layout.slots), EMPTY)
    values = np.zeros((*kinds.shape, len(layout.attributes)))
    known = [label_key(name) for name in layout.alternatives]
    for row, (options, chosen) in enumerate(decisions):
        if not (isinstance(options, list | tuple) and 0 <= chosen < len(options) <= layout.slots):
            raise InputError(
                f'give "options" as a list of 1 to {layout.slots}, with the chosen one among them'
            )
        for slot, option in enumerate(options):
            kind = option.get("alternative", option.get("mode")) if isinstance(option, Mapping) else None
            if label_key(str(kind)) not in known:
                raise InputError(
                    f'option {slot + 1}: set "alternative" to one of {listing(layout.alternatives)}'
                )
            kinds[row, slot] = known.index(label_key(str(kind)))
            name = layout.alternatives[kinds[row, slot]]
            values[row, slot] = [
                _amount(option, one, slot) if name in (one.only or [name]) else 0 for one in layout.attributes
            ]
    names = Names(
        layout.alternatives,
        tuple(one.name for one in layout.attributes),
        tuple(one.name for one in layout.traits),
    )
    labels = np.tile(np.array([traits.get(name, "") for name in names.traits], object), (len(decisions), 1))
    return Choices(names, kinds, values, labels, np.array([chosen for _, chosen in decisions], np.int64))


def _amount(option: Mapping[str, Any], attribute: Attribute, slot: int) -> float:
    for field in attribute.fields:
        if not (isinstance(option.get(field), int | float) and abs(option[field]) < 1e6 * attribute.scale):
            raise InputError(f"option {slot + 1}: give {field!r} as a number, in the unit of the records")
    return float(sum(option[field] for field in attribute.fields))
