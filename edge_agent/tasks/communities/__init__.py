"""The task `communities`: groups of people who spend their time in the same parts of a map."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from edge_agent.intake.checkins import CheckinData, Visits, districts_of, read_checkins
from edge_agent.intake.checkins.listed import read_catalogue
from edge_agent.tasks.communities.examples import HeatMaps
from edge_agent.tasks.communities.grid import Grid
from edge_agent.tasks.communities.learner import CommunityLearner
from edge_agent.tasks.definition import Context, Dataset
from edge_agent.tasks.pooled import GATHERED, PooledTask, without_noise
from fleet_core.errors import InputError
from fleet_core.job.spec import Job


class CommunityData(CheckinData, frozen=True):
    cells: Annotated[int, Meta(ge=16, le=1024)] = 64
    bounds: tuple[
        float, ...
    ] = ()  # south, west, north, east. Without a catalogue, it is cut into equal cells

    def __post_init__(self) -> None:
        super().__post_init__()
        edges = self.bounds
        if edges and not (
            len(edges) == 4 and -90 <= edges[0] < edges[2] <= 90 and -180 <= edges[1] < edges[3] <= 180
        ):
            raise ValueError(
                "give bounds as south, west, north, east in degrees, such as 40.5,-74.3,41,-73.7"
            )


class Communities(PooledTask[CommunityData, Visits]):
    name = "communities"
    headline = "overlap"
    settings = CommunityData
    learner = CommunityLearner
    defaults: ClassVar[Mapping[str, Any]] = {**PooledTask.defaults, "baselines": ("alone", "central")}

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        return {"rounds": 12} if job.privacy.noised else without_noise(rounds=24)

    def read(self, settings: CommunityData) -> Dataset[Visits]:
        checkins = read_checkins(settings)
        notes = [*checkins.notes, *([] if checkins.catalogue.given or settings.bounds else [GATHERED])]
        return Dataset(checkins.people, replace(checkins, people={}, notes=()), districts_of(checkins), notes)

    def prepare(self, records: Visits, context: Context[CommunityData]) -> HeatMaps:
        public = context.public
        return HeatMaps(records, public.catalogue, context.manifest, context.testing, public.has_split)

    def model_options(self, settings: CommunityData, dataset: Dataset[Visits] | None) -> Mapping[str, Any]:
        if not (dataset or settings.catalogue or settings.bounds):
            raise InputError("the map must be public. Set data.bounds, or data.catalogue to a list of places")
        catalogue = (
            dataset.public.catalogue if dataset else read_catalogue(settings) if settings.catalogue else None
        )
        points = np.zeros((0, 2))
        if catalogue and (catalogue.given or not settings.bounds):
            points = np.stack([catalogue.latitude, catalogue.longitude], axis=1)
            points = points[np.isfinite(points).all(axis=1)]
        if not (len(points) or settings.bounds):
            raise InputError("no place has a position. Give the file of places, with latitude and longitude")
        bounds = np.reshape(settings.bounds, (2, 2)) if settings.bounds else None
        return {"grid": str(Grid.over(points, settings.cells, bounds))}


TASK = Communities()
