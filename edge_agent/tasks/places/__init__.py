"""The task `places`: the places that a person has not been to, and is likeliest to visit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edge_agent.intake.checkins import CheckinData, Visits, districts_of, read_checkins
from edge_agent.intake.checkins.listed import read_catalogue
from edge_agent.tasks.definition import Context, Dataset
from edge_agent.tasks.places.atlas import Atlas
from edge_agent.tasks.places.examples import PlaceExamples
from edge_agent.tasks.places.history import History
from edge_agent.tasks.places.learner import PlacesLearner
from edge_agent.tasks.pooled import GATHERED, PooledTask, without_noise
from fleet_core.job.spec import Job


@dataclass(frozen=True)
class Public:
    atlas: Atlas
    has_split: bool


class Places(PooledTask[CheckinData, Visits]):
    name = "places"
    headline = "recall10"
    settings = CheckinData
    learner = PlacesLearner

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        if not job.privacy.noised:
            return without_noise(rounds=6)
        return {"rounds": 4} | ({} if "dimensions" in job.options else {"model": "places-nearby"})

    def read(self, settings: CheckinData) -> Dataset[Visits]:
        checkins = read_checkins(settings)
        notes = [*checkins.notes, *([] if checkins.catalogue.given else [GATHERED])]
        public = Public(Atlas.of(checkins.catalogue), checkins.has_split)
        return Dataset(checkins.people, public, districts_of(checkins), notes)

    def prepare(self, records: Visits, context: Context[CheckinData]) -> PlaceExamples:
        atlas = context.public.atlas
        atlas.check(context.manifest)
        return PlaceExamples(
            records, History.of(records, atlas, context.testing, context.public.has_split), atlas
        )

    def model_options(self, settings: CheckinData, dataset: Dataset[Visits] | None) -> Mapping[str, Any]:
        atlas = dataset.public.atlas if dataset else Atlas.of(read_catalogue(settings))
        return {"districts": atlas.districts, "slots": atlas.width, "catalogue": atlas.digest}


TASK = Places()
