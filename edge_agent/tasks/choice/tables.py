"""Turns a wide or a long choice table into choices, refusing by line whatever cannot be one."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_agent.intake.table import listing
from edge_agent.tasks.choice.formulas import Columns, label_key
from edge_agent.tasks.choice.records import EMPTY, Choices, Names
from edge_agent.tasks.choice.settings import EACH_ROW, MOST_SLOTS, ChoiceData, formula_for
from fleet_core.arrays import Doubles, Flags, Indices
from fleet_core.errors import InputError

LEAVE_OUT = "or leave such rows out with data.keep"
MARKS = ("1", "y", "t", "x")  # of the chosen row, as `label_key` spells them
MOST_VALUES = 100_000_000  # choices times slots times attributes

Owners = NDArray[Any]
"""Each choice's person."""


def kept_rows(columns: Columns, settings: ChoiceData) -> Flags:
    verdicts = columns.evaluate(settings.keep or "1", "data.keep")
    if (blank := np.isnan(verdicts)).any():
        raise columns.refuse(blank, f"a cell is blank that data.keep needs ({settings.keep}). Fill it in")
    kept: Flags = verdicts != 0
    return kept


def read_wide(columns: Columns, settings: ChoiceData, kept: Flags, stem: str) -> tuple[Owners, Choices]:
    """A row for each choice."""
    chosen = _which(columns, settings, "choice", kept)
    _check_size(columns, len(kept), len(settings.alternatives), settings)
    options = [_options(columns, settings, name, kept) for name in settings.alternatives]
    offered = np.stack([one for one, _ in options], axis=1)
    _check_offered(columns, settings, kept & ~offered[np.arange(len(kept)), chosen], chosen)
    choices = Choices(
        _names(settings),
        np.where(offered, np.arange(len(options)), EMPTY),
        np.stack([values for _, values in options], axis=1),
        _traits(columns, settings),
        chosen,
    )
    return _owners(columns, settings, kept, stem, columns.table.body.index)[kept], choices.take(
        kept.nonzero()[0]
    )


def read_long(columns: Columns, settings: ChoiceData, kept: Flags, stem: str) -> tuple[Owners, Choices]:
    """A row for each option. The rows of one choice need not be together."""
    alternative = _which(columns, settings, "alternative", kept)
    offered, values = np.zeros(len(kept), bool), np.zeros((len(kept), len(settings.attributes)))
    for number, name in enumerate(settings.alternatives):
        if (own := kept & (alternative == number)).any():
            offered[own], values[own] = (part[own] for part in _options(columns, settings, name, own))

    situations = _ids(columns, settings.situation, "data.situation", kept) if settings.situation else kept * 0
    owners = _owners(columns, settings, kept, stem, situations)
    group = np.full(len(kept), -1)
    group[kept] = pd.MultiIndex.from_arrays([owners[kept], situations[kept]]).factorize()[0]
    picked = _picked(columns, settings, alternative, group)
    _check_offered(columns, settings, picked & ~offered, alternative)
    picks = np.bincount(group[kept], picked[kept])
    if (wrong := kept & (picks[group] != 1)).any():
        raise columns.refuse(
            wrong,
            f"its choice has {picks[group[wrong.argmax()]]:.0f} chosen rows. Mark exactly one, "
            "and check that data.person and data.situation tell choices apart",
        )
    sizes = np.bincount(group[offered], minlength=len(picks))
    if (crowded := kept & (sizes[group] > (settings.slots or MOST_SLOTS))).any():
        raise columns.refuse(
            crowded, f"its choice has too many options. data.slots can be up to {MOST_SLOTS}"
        )
    _check_size(columns, len(picks), int(sizes.max()), settings)

    rows = offered.nonzero()[0]
    rows = rows[np.lexsort((alternative[rows], group[rows]))]
    at = group[rows], np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[group[rows]]
    kinds = np.full((len(picks), sizes.max()), EMPTY)
    attributes = np.zeros((*kinds.shape, len(settings.attributes)))
    kinds[at], attributes[at] = alternative[rows], values[rows]
    traits = _traits(columns, settings)
    first = rows[at[1] == 0]
    if (differs := offered & (traits != traits[first[group]]).any(1)).any():
        raise columns.refuse(
            differs, "a trait differs between the options of one choice. Make it one of data.attributes"
        )
    return owners[first], Choices(_names(settings), kinds, attributes, traits[first], at[1][picked[rows]])


def _names(settings: ChoiceData) -> Names:
    return Names(settings.alternatives, tuple(settings.attributes), settings.traits or ())


def _which(columns: Columns, settings: ChoiceData, key: str, kept: Flags) -> Indices:
    """The alternative that each row names in the column of that setting, by code or else by name."""
    name, codes = getattr(settings, key), settings.codes or settings.alternatives
    found = _numbered(columns.labels(name, f"data.{key}"), settings)
    if (unknown := kept & (found < 0)).any():
        text = columns.table.body[columns.table.find(name, f"data.{key}")].iloc[unknown.argmax()]
        raise columns.refuse(
            unknown,
            f"{name} is {text[:40]!r}, which is none of {listing(codes)}. Mend the cell, set data.alternatives "
            f"and data.codes, {LEAVE_OUT}",
        )
    return found


def _numbered(labels: NDArray[Any], settings: ChoiceData) -> Indices:
    numbers = {
        label_key(one): n for names in (settings.alternatives, settings.codes) for n, one in enumerate(names)
    }
    codes, distinct = pd.factorize(labels)
    return np.array([numbers.get(label, -1) for label in distinct], np.int64)[codes]


def _picked(columns: Columns, settings: ChoiceData, alternative: Indices, group: Indices) -> Flags:
    """The column marks the chosen row, or names the chosen alternative on every row of a `group`."""
    assert settings.choice
    kept: Flags = group >= 0
    if not columns.has(settings.choice):
        marked: Flags = np.nan_to_num(columns.evaluate(settings.choice, "data.choice")) != 0
        return kept & marked
    labels = columns.labels(settings.choice, "data.choice")
    numbers, first = _numbered(labels, settings), np.unique(group[kept], return_index=True)[1]
    varies = kept & (numbers != numbers[kept][first][group])
    could_name = (numbers[kept] >= 0).all() and not varies.any() and len(first) < kept.sum()
    if set(labels[kept]) <= {*MARKS, "", "0", "n", "f"} and not could_name:
        return kept & np.isin(labels, MARKS)
    if varies.any():
        raise columns.refuse(
            varies,
            f"{settings.choice} neither marks one row of its choice with 1, nor names one alternative on all of "
            f'them. If it holds ranks or codes, set data.choice to a formula such as "{settings.choice} == 1"',
        )
    named: Flags = kept & (_which(columns, settings, "choice", kept) == alternative)
    return named


def _options(columns: Columns, settings: ChoiceData, alternative: str, rows: Flags) -> tuple[Flags, Doubles]:
    """On each of these rows, whether the alternative is available, and its attributes."""
    formulas = {name: formula_for(one, alternative) for name, one in settings.attributes.items()}
    values = np.stack(
        [columns.evaluate(one or "0", f"data.attributes.{name}") for name, one in formulas.items()], 1
    )
    if availability := formula_for(settings.available, alternative):
        stated = columns.evaluate(availability, "data.available")
        if (blank := rows & np.isnan(stated)).any():
            raise columns.refuse(
                blank, f"{availability} is blank. Write 1 if {alternative} is available, or 0"
            )
        if columns.has(availability) and (coded := rows & (stated != 0) & (stated != 1)).any():
            raise columns.refuse(
                coded,
                f"{availability} is {stated[coded][0]:g}, which could mean yes or no. Say which in data.available, "
                f'as in "{availability} == 1" or "{availability} > 0"',
            )
        offered = stated != 0
    else:  # an alternative whose cells are all blank was not on offer
        given = [one is not None for one in formulas.values()]
        offered = ~np.isnan(values[:, given]).all(1) | (not any(given))
    for (name, formula), column in zip(formulas.items(), values.T, strict=True):
        columns.evaluate(formula or "0", f"data.attributes.{name}", rows & offered)
        if (broken := rows & offered & ~(np.abs(column) < 1e19)).any():
            raise columns.refuse(
                broken,
                f"{alternative} is available, but its {name} ({formula}) is blank or not finite. "
                f"Mend the cell, {LEAVE_OUT}",
            )
    return offered, np.where((rows & offered)[:, None], values, 0.0)


def _check_offered(columns: Columns, settings: ChoiceData, absent: Flags, alternative: Indices) -> None:
    if absent.any():
        name = settings.alternatives[alternative[absent.argmax()]]
        formula = formula_for(settings.available, name)
        why = f"{formula} is 0" if formula else "its attributes are blank"
        raise columns.refuse(
            absent, f"{name} was chosen but is unavailable ({why}). Mend the row, {LEAVE_OUT}"
        )


def _check_size(columns: Columns, choices: int, slots: int, settings: ChoiceData) -> None:
    if choices * slots * len(settings.attributes) > MOST_VALUES:
        raise InputError(
            f"{columns.table.place}: past the limit of {MOST_VALUES:,} attribute values. Give a sample"
        )


def _traits(columns: Columns, settings: ChoiceData) -> NDArray[Any]:
    labels = [columns.labels(name, "data.traits") for name in settings.traits or ()]
    return np.array(labels, object).reshape(len(labels), len(columns.table.body)).T


def _owners(columns: Columns, settings: ChoiceData, kept: Flags, stem: str, choices: Any) -> Owners:
    if settings.person == EACH_ROW:
        return np.array([f"{stem}/{one}" for one in choices], object)
    return (
        _ids(columns, settings.person, "data.person", kept)
        if settings.person
        else np.full(len(kept), stem, object)
    )


def _ids(columns: Columns, name: str, setting: str, kept: Flags) -> NDArray[Any]:
    codes, labels = columns.table.labels([columns.table.find(name, setting)])
    ids = np.array([re.sub(r"^(\d+)[.,]00?$", r"\1", label) for label in labels], object)[codes]
    if (blank := kept & (ids == "")).any():
        raise columns.refuse(blank, f"{name} is blank. Fill it in on every row")
    return ids
