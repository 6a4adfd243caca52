"""What each party of map matching holds: an operator its traces, and a middle server the true routes."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from edge_agent.tasks.map_matching.definition import MatchingData
from edge_agent.tasks.map_matching.folder import read_operator, read_routes
from edge_agent.tasks.map_matching.guides import Lesson, guide_for
from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.matcher import Model
from edge_agent.tasks.map_matching.records import Reader, distinct
from edge_agent.tasks.map_matching.slots import encoder_input, pieces
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trace, Trip, in_part, pooled
from edge_agent.vertical.post import Disagreement
from edge_agent.vertical.task import Case, Holding, Labels, Records
from fleet_core.arrays import Batch, Floats
from fleet_core.errors import InputError, ProtocolError
from fleet_core.map_matching import SLOTS
from fleet_core.vertical.plan import Plan

FRESH_EPOCHS = 5  # after which a lesson's options are laid out again, from the encoder as it then is
KEPT_LESSONS = 8192  # of 45 kB
KEPT_INPUTS = 32_768  # of 7 kB
MOST_UNSEEN = 50  # trips that an operator is asked about, before the first of which it has a record


def reader_for(settings: MatchingData, region: str | None) -> Reader:
    if not settings.graph:
        raise InputError(
            "no roads. Give the map with --graph, as an OpenStreetMap extract or a list of edges"
        )
    streets = read_streets(Path(settings.graph), settings.files)
    return Reader(streets, settings.files, region)


def map_digest(streets: Streets) -> bytes:
    """Positions are relative to the map's centre, so maps that differ would add up to nonsense."""
    return hashlib.sha256(np.round(streets.roads.points * 1e6).astype("<i8").tobytes()).digest()


def trained_model(plan: Plan, weights: Floats) -> Model:
    return Model(plan.models["encoder"], plan.models["step"]).trained(plan.artifact.manifest, weights)


def read_traces(reader: Reader, settings: MatchingData) -> dict[str, Trace]:
    """From folders with traces and towers, or from files of traces that give positions."""
    found: dict[str, list[Trace]] = {}
    for path in map(Path, settings.paths):
        for person, trace in (
            read_operator(reader, path) if path.is_dir() else reader.traces([path], None)
        ).items():
            found.setdefault(person, []).append(trace)
    return {person: distinct(pooled(parts)) for person, parts in found.items()}


class Traces:
    def __init__(self, traces: Mapping[str, Trace]) -> None:
        self._traces, self._slots = traces, lru_cache(KEPT_INPUTS)(self._read)
        self._asked, self._seen = 0, False

    @property
    def people(self) -> Collection[str]:
        return self._traces.keys()

    def inputs(self, cases: Sequence[Case]) -> Batch:
        """On another clock than the middle's, it would add only zeros while the job spent its budget."""
        slots = np.stack([self._slots(case) for case in cases])
        self._asked, self._seen = self._asked + len(cases), self._seen or bool(slots.any())
        if self._asked >= MOST_UNSEEN and not self._seen:
            raise Disagreement(
                "an operator has no record during any of its subscribers' true routes. Check that all files "
                "cover the same days on the same clock, and set data.files.timezone where they do not"
            )
        return {"slots": slots}

    def _read(self, case: Case) -> Floats:
        if len(slots := encoder_input(self._traces[case.person], case.start_s, case.end_s)) != SLOTS:
            raise ProtocolError("an example of the wrong length")
        return slots


class Routes:
    def __init__(self, streets: Streets, plan: Plan, trips: Sequence[Trip]) -> None:
        self._pieces = [piece for trip in trips for piece in pieces(trip)]
        self.cases = [Case(piece.person, piece.start_s, piece.end_s) for piece in self._pieces]
        self._guide = guide_for(streets, plan.artifact.manifest.settings)
        self._lessons: dict[int, Lesson] = {}
        self._era = 0

    def ports(self, rows: Sequence[int], totals: Floats, epoch: int) -> Batch:
        if epoch // FRESH_EPOCHS != self._era:
            self._lessons, self._era = {}, epoch // FRESH_EPOCHS
        each = []
        for row, total in zip(rows, totals, strict=True):
            each.append(self._lessons.get(row) or self._guide.lesson(total, self._pieces[row].truth.edges))
            if len(self._lessons) < KEPT_LESSONS:
                self._lessons[row] = each[-1]
        return {name: np.stack([lesson[name] for lesson in each]) for name in each[0]}


def operator_records(settings: MatchingData, plan: Plan) -> Holding[Records]:
    reader = reader_for(settings, settings.region or plan.terms.region)
    return Holding(Traces(read_traces(reader, settings)), map_digest(reader.streets), reader.notes)


def true_routes(settings: MatchingData, plan: Plan) -> Holding[Labels]:
    reader = reader_for(settings, settings.region or plan.terms.region)
    paths = map(Path, settings.paths)
    trips = [
        trip
        for path in paths
        for trip in (read_routes(reader, path) if path.is_dir() else reader.routes(path))
    ]
    routes = Routes(reader.streets, plan, in_part(trips, "train") if plan.terms.testing else trips)
    return Holding(routes, map_digest(reader.streets), reader.notes)
