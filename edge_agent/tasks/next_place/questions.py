"""Answers `wayside predict` on the device: where will this person go next?"""

import dataclasses
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec
import numpy as np

from edge_agent.intake.checkins import Catalogue, Visits
from edge_agent.intake.checkins.records import MONDAY_S
from edge_agent.intake.table import as_id
from edge_agent.tasks.next_place.inputs import Inputs
from edge_agent.tasks.task import Predict
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.next_place import SLOTS

_USUAL_GAP_S = 3600


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    top: Annotated[int, msgspec.Meta(ge=1, le=SLOTS)] = 5
    place: str | int | None = None  # a check-in that is not in the files yet
    time: str | None = None  # its time. None: an hour after the last one
    person: Any = None


def answer_question(
    inputs: Inputs, predict: Predict, asked: Mapping[str, Any], manifest: Manifest
) -> Mapping[str, Any]:
    try:
        question = msgspec.convert(asked, Question)
    except msgspec.ValidationError as error:
        raise InputError(
            f'{error}. Ask as in {{"top": 5, "place": "ID", "time": "2026-05-04T08:30"}}'
        ) from None
    if question.place is not None:
        inputs = Inputs(_with_visit(inputs, question), inputs.surroundings, manifest)
    elif question.time is not None:
        raise InputError('"time" is that of a check-in. Give its "place" too')
    catalogue, batch = inputs.surroundings.catalogue, inputs.batch(np.array([len(inputs.visits)]))
    filled = batch["row"][0] >= 0
    scores, rows = predict(batch)[0][filled].astype(np.float64), batch["row"][0][filled]
    shares = np.exp(scores - scores.max())
    best = np.argsort(-scores, kind="stable")[: question.top]
    return {
        "after": catalogue.ids[inputs.visits.place[-1]],
        "places": [_place(catalogue, rows[slot], shares[slot] / shares.sum()) for slot in best],
    }


def _place(catalogue: Catalogue, row: int, probability: float) -> dict[str, Any]:
    latitude, longitude, kind = catalogue.latitude[row], catalogue.longitude[row], catalogue.category[row]
    return {
        "place": catalogue.ids[row],
        "probability": round(float(probability), 4),
        "latitude": None if math.isnan(latitude) else float(latitude),
        "longitude": None if math.isnan(longitude) else float(longitude),
        "category": None if kind < 0 else catalogue.categories[kind],
    }


def _with_visit(inputs: Inputs, question: Question) -> Visits:
    visits, name = inputs.visits, as_id(str(question.place)[:200])
    row = inputs.surroundings.catalogue.row.get(name)
    if row is None:
        raise InputError(f"the place {name!r} is not in the catalogue. Give one of its ids")
    gap_s = _USUAL_GAP_S if question.time is None else _gap_s(inputs, question.time)
    longer = visits.take(np.append(np.arange(len(visits)), -1))
    added = np.arange(len(longer)) == len(visits)
    return dataclasses.replace(
        longer,
        place=np.where(added, row, longer.place),
        time_s=longer.time_s + added * gap_s,
        local_s=longer.local_s + added * gap_s,
    )


def _gap_s(inputs: Inputs, text: str) -> int:
    """Since the last visit. A time without an offset is on that visit's clock."""
    if inputs.surroundings.clock != "calendar":
        raise InputError('the check-ins on this device have no dates. Leave "time" out')
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a time. Write it as 2026-05-04T08:30") from None
    local_s = int(inputs.visits.local_s[-1]) + MONDAY_S
    written_s = (time.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
    # Files without offsets say nothing of UTC, so the time as written is all that can be compared.
    zoned = time.tzinfo is not None and (local_s != inputs.visits.time_s[-1] or not time.utcoffset())
    gap_s = round(time.timestamp() - int(inputs.visits.time_s[-1]) if zoned else written_s - local_s)
    if gap_s < 0:
        raise InputError(f"{text[:40]!r} is before the last check-in on this device. Give a later time")
    return gap_s
