"""The task `mode`: whether a stretch of a GPS trace was walked, cycled, or ridden by bus, car or train."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from edge_agent.intake.traces.reader import TraceReader
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trips import legs_of
from edge_agent.intake.whereabouts import districts_by
from edge_agent.rounds.crowd import Pooled
from edge_agent.tasks.definition import Context, Dataset, Task
from edge_agent.tasks.descent import WHOLE_UPDATES, Descender, descend_together
from edge_agent.tasks.mode.examples import FEW_LABELS, ModeExamples, Travels
from edge_agent.tasks.mode.features import Features
from edge_agent.tasks.mode.segments import found_in, measured
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

MOST_LABELLED, MOST_FOUND = 4000, 150  # of a person's segments, the newest
CLIP = 0.25
CENTRAL_RATE = 2.0


class ModeData(TraceData, frozen=True):
    test_share: Annotated[float, Meta(gt=0, le=1)] = 0.25  # of the people with labels, in a simulation


class ModeLearner(Descender):
    """What is personal is read from the person's own segments at each question, so there is nothing to fine-tune."""

    data: ModeExamples

    def lessons(self, weights: Floats) -> Batch | None:
        return self.data.lessons(self.predictor(weights))

    def personalize(self, served: Floats) -> Floats:
        return served

    def train_alone(self, start: Floats) -> Floats:
        """A few labels should move the starting point only a little, and this descent stops early."""
        return descend_together([self], [1.0], start, 0.1) if self.data.examples else start


class TravelMode(Task[ModeData, Travels]):
    name = "mode"
    headline = "accuracy"
    settings = ModeData
    learner = ModeLearner
    defaults: ClassVar[Mapping[str, Any]] = {
        **WHOLE_UPDATES,
        "baselines": ("alone", "central"),
        "rounds": 12,
        "privacy.clip": CLIP,
        "privacy.example_clip": CLIP,
        "training.learning_rate": 12.0,
        "training.final_rate_share": 0.2,
        "server.momentum": 0.3,
        "server.noise_limit": 0.2,
    }

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        return (
            {}
            if job.privacy.noised
            else {"rounds": 30, "training.learning_rate": 6.0, "server.momentum": 0.7}
        )

    def read(self, settings: ModeData) -> Dataset[Travels]:
        reader, people = TraceReader(settings), {}
        for trace in reader:
            legs, place = legs_of(trace), f"person {trace.person[:40]!r}"
            labelled = measured(trace, legs[-MOST_LABELLED:])
            left_out = "Labelled legs under a minute, 30 m or 4 points, or before the newest 4,000, left out"
            reader.faults.add(left_out, len(legs) - len(labelled), place)
            recut = found_in(trace, MOST_LABELLED, only_labelled=True) if len(labelled) else labelled
            people[trace.person] = Travels(labelled, found_in(trace, MOST_FOUND), recut)
        # A hash, so that neither the order of the files nor the seed decides who is tested.
        with_labels = [name for name, own in people.items() if len(own.labelled)]
        with_labels.sort(key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())
        for name in with_labels[: max(round(settings.test_share * len(with_labels)), 1)]:
            people[name] = replace(people[name], tested=True)
        districts = districts_by({name: reader.centres[name] for name, own in people.items() if own.tested})
        return Dataset(people, districts=districts, notes=reader.notes, simulated=reader.simulated)

    def prepare(self, records: Travels, context: Context[ModeData]) -> ModeExamples:
        if context.manifest.settings.get("features") != " ".join(Features._fields):
            raise InputError("the model reads other features than this version measures. Export it again")
        return ModeExamples(records, context.settings, context.testing)

    def model_options(self, settings: ModeData, dataset: Dataset[Travels] | None) -> Mapping[str, Any]:
        if dataset and not any(own.tested for own in dataset.people.values()):
            raise InputError(
                f"{settings.paths[0]}: no segment has a label, so there is nothing to test on. Add labels.txt "
                "files, or a column `mode` of walk, bike, bus, car or train"
            )
        return {"features": " ".join(Features._fields)}

    def train_centrally(
        self, job: Job, engine: Engine, weights: Floats, everyone: Pooled, rng: np.random.Generator
    ) -> Floats:
        """Every label counts alike."""
        learners = [ModeLearner(job, engine, weights, one, rng) for one in everyone.people]
        shares = [one.examples and one.examples + FEW_LABELS for one in everyone.people]
        return descend_together(learners, shares, weights, CENTRAL_RATE)


TASK = TravelMode()
