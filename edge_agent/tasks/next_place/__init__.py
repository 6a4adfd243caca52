"""The task `next-place`: where a person checks in next, from their own check-ins so far."""

from collections.abc import Mapping
from typing import Any, ClassVar

from edge_agent.intake.checkins import CheckinData, Visits, districts_of, read_checkins
from edge_agent.tasks.definition import Context, Dataset, Task
from edge_agent.tasks.next_place.examples import NextPlaceExamples
from edge_agent.tasks.next_place.inputs import Inputs
from edge_agent.tasks.next_place.learner import NextPlaceLearner
from edge_agent.tasks.next_place.surroundings import Surroundings
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

CLIP = 3.0  # about the norm of an update of six steps
GATHERED = (
    "No list of places was given, so those in everyone's check-ins stand in for a public one. Devices take new "
    "candidates from it, and no privacy figure covers that. On a fleet a device knows only data.catalogue."
)


class NextPlace(Task[CheckinData, Visits]):
    name = "next-place"
    headline = "acc1"
    settings = CheckinData
    learner = NextPlaceLearner
    defaults: ClassVar[Mapping[str, Any]] = {
        "rounds": 30,
        "training.batch_size": 16,
        "training.least_steps": 6,
        "training.most_steps": 6,
        "training.learning_rate": 0.1,
        "training.final_rate_share": 0.15,
        "server.optimizer": "adam",
        "server.learning_rate": 0.35,
        "server.noise_limit": 1.0,
        "privacy.clip": CLIP,
        "privacy.example_clip": CLIP,
        "compression.keep": 1.0,
        "compression.upload_bits": 12,
        "compression.download_bits": 8,
        "promotion.tolerance": 0.01,
    }

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        """The ranker's features are personal already, and fine-tuning it gained nothing on held-out visits."""
        return {"training.personal_steps": 0 if job.model in ("default", "place-ranker") else 40}

    def read(self, settings: CheckinData) -> Dataset[Visits]:
        checkins = read_checkins(settings)
        if checkins.clock == "none":
            raise InputError(
                f"{checkins.files[0]}: has no times, so the order of visits is unknown. "
                "Name the column with data.time, or use the task places"
            )
        notes = list(checkins.notes)
        if not checkins.catalogue.given and len(checkins.people) > 1:
            notes.append(GATHERED)
        if checkins.has_split:
            notes.append("The published split is not used: each person's visits are split in time.")
        surroundings = Surroundings(checkins.catalogue, checkins.clock)
        return Dataset(checkins.people, surroundings, districts_of(checkins), notes)

    def prepare(self, records: Visits, context: Context[CheckinData]) -> NextPlaceExamples:
        return NextPlaceExamples(Inputs(records, context.public, context.manifest), context.testing)


TASK = NextPlace()
