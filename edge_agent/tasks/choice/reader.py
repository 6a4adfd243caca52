"""Reads choice tables into each person's choices, and settles what the description left to the data."""

import math
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from edge_agent.intake.files import natural_order, open_sources
from edge_agent.intake.formats import read_table
from edge_agent.intake.table import listing
from edge_agent.tasks.choice.formulas import Columns
from edge_agent.tasks.choice.layout import Layout
from edge_agent.tasks.choice.presets import check_alternatives, described, recognized
from edge_agent.tasks.choice.records import EMPTY, Choices, joined
from edge_agent.tasks.choice.settings import MOST_ALTERNATIVES, ChoiceData
from edge_agent.tasks.choice.tables import Owners, kept_rows, read_long, read_wide
from edge_agent.tasks.definition import Dataset
from edge_agent.tasks.examples import HELD_OUT
from fleet_core.arrays import Indices
from fleet_core.errors import InputError

MOST_CHOICES = 100_000  # of one person, who trains on all of them at once
NO_CATEGORY = "(unknown)"  # of a trait that is blank throughout, as it may be in one person's own file


@dataclass(frozen=True)
class Survey:
    """How a data set was understood. It stays where it was read: only a simulation gives its layout to a model."""

    settings: ChoiceData
    layout: Layout
    from_data: tuple[str, ...]  # the settings that were not stated


def read_choices(given: ChoiceData) -> Dataset[Choices]:
    if not given.paths:
        raise InputError("give the choice table with --data, or in data.paths")
    files = []
    for source in open_sources([Path(path) for path in given.paths]):
        table = read_table(source, given.spelling)
        if table.header is None:
            raise InputError(f"{table.place}: it has no header. Add a first row that names the columns")
        files.append((source.stem, Columns(table, given.spelling)))
    settings = stated = described(recognized(given, files[0][1].table))
    if not settings.choice:
        raise InputError("name the column that says what was chosen, in data.choice")
    kept = [kept_rows(columns, settings) for _, columns in files]
    if not any(rows.any() for rows in kept):
        raise InputError(f"{files[0][1].table.place}: data.keep ({settings.keep}) leaves no rows. Loosen it")
    if not settings.alternatives:
        seen = (
            one.labels(str(settings.alternative), "data.alternative")[rows]
            for (_, one), rows in zip(files, kept, strict=True)
        )
        settings = msgspec.structs.replace(settings, alternatives=_alternatives(np.concatenate(list(seen))))
    check_alternatives(settings)

    read = read_long if settings.alternative else read_wide
    parts = [
        read(one, settings, rows, stem) for (stem, one), rows in zip(files, kept, strict=True) if rows.any()
    ]
    owners, choices = np.concatenate([part[0] for part in parts]), joined([part[1] for part in parts])
    people, trained = _by_person(owners, choices, settings)
    settings = _settled(settings, choices.take(trained))
    survey = Survey(settings, Layout.stated(settings), _unstated(stated, settings))
    left_out = sum(int((~rows).sum()) for rows in kept)
    notes = [
        f"{len(choices):,} choices by {len(people):,} {'people' if len(people) > 1 else 'person'}"
        + (f", read with the preset {settings.preset}" if settings.preset else "")
        + (
            f". {left_out:,} rows are left out, for which this is false: {settings.keep}."
            if left_out
            else "."
        ),
        *(
            []
            if settings.person
            else ["Each file is taken for one person's. If it holds several, set data.person."]
        ),
        *dict.fromkeys(note for _, columns in files for note in columns.table.notes),
        *_unseen(survey.layout, choices),
    ]
    return Dataset(people, survey, notes=notes)


def _alternatives(labels: Owners) -> tuple[str, ...]:
    found = sorted(set(labels) - {""}, key=natural_order)
    if not 1 <= len(found) <= MOST_ALTERNATIVES:
        raise InputError(
            f"data.alternative names a column with {len(found):,} different values. "
            f"Name the one that gives each option's kind, of which there can be {MOST_ALTERNATIVES}"
        )
    return tuple(found)


def _settled(settings: ChoiceData, choices: Choices) -> ChoiceData:
    """From the training choices. A scale is the power of ten nearest to how much a choice's options differ."""
    offered = (choices.alternative != EMPTY)[:, :, None]
    centred = (
        choices.attributes - choices.attributes.sum(1, keepdims=True) / offered.sum(1, keepdims=True)
    ) * offered
    spreads = np.sqrt((centred**2).sum((0, 1)) / offered.sum())
    scale = {
        name: 10.0 ** min(max(round(math.log10(spread)), -11), 11) if spread > 1e-11 else 1.0
        for name, spread in zip(settings.attributes, spreads, strict=True)
    }
    categories = {
        name: tuple(sorted(set(column) - {""}, key=natural_order)) or (NO_CATEGORY,)
        for name, column in zip(choices.names.traits, choices.traits.T, strict=True)
    }
    slots = choices.alternative.shape[1]
    return msgspec.structs.replace(
        settings,
        scale=scale | settings.scale,
        categories=categories | settings.categories,
        slots=settings.slots or (slots if slots > len(settings.alternatives) else None),
    )


def _unstated(stated: ChoiceData, settled: ChoiceData) -> tuple[str, ...]:
    keys = ("alternatives", "slots", "scale", "categories")
    return tuple(key for key in keys if getattr(stated, key) != getattr(settled, key))


def _by_person(owners: Owners, choices: Choices, settings: ChoiceData) -> tuple[dict[str, Choices], Indices]:
    """Each person's choices, and which of everyone's are trained on.

    A person's newest tenth is for the test. Of those with a single choice, every tenth person's is.
    """
    codes, names = pd.factorize(owners)
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
    if counts.max() > MOST_CHOICES:
        raise InputError(
            f"{settings.paths[0]}: one person has over {MOST_CHOICES:,} choices. Check data.person"
        )
    people, trained, singles = {}, [], 0
    for name, rows in zip(names, np.split(order, np.cumsum(counts)[:-1]), strict=True):
        singles += len(rows) == 1
        tested = max(round(HELD_OUT * len(rows)), 1) if len(rows) > 1 else int(singles % 10 == 0)
        if settings.test == "validation":  # the test part goes unseen, and the part before it stands in
            rows = rows[: len(rows) - tested]
            tested = tested if len(rows) > 1 else int(len(rows) == 1 and singles % 10 == 5)
        tested = 0 if settings.test == "none" else tested
        if len(rows):
            people[str(name)] = choices.take(rows, tested)
            trained.append(rows[: len(rows) - tested])
    return people, np.concatenate(trained)


def _unseen(layout: Layout, choices: Choices) -> list[str]:
    notes = []
    for trait, column in zip(layout.traits, choices.traits.T, strict=True):
        if not any(column):
            notes.append(f"{trait.name} is blank throughout, so it counts as unknown.")
        if unseen := sorted(set(column) - {"", *trait.categories}, key=natural_order):
            notes.append(
                f"{trait.name} has the unseen category {listing(unseen, 5)} in {np.isin(column, unseen).sum():,} "
                f"of the choices. They are kept, with that trait as unknown. To learn from it, "
                f"add it to data.categories.{trait.name}."
            )
    return notes
