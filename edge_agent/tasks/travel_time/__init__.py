"""The task `travel-time`: how long a drive will take, from a shared road state and the driver's own model."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from edge_agent.intake.traces.reader import TraceReader
from edge_agent.intake.whereabouts import districts_by
from edge_agent.rounds.crowd import Pooled
from edge_agent.tasks.definition import Context, Dataset, Task
from edge_agent.tasks.descent import WHOLE_UPDATES, Descender, descend_together
from edge_agent.tasks.examples import rows, size
from edge_agent.tasks.task import Score
from edge_agent.tasks.travel_time.averages import averages_of
from edge_agent.tasks.travel_time.drives import Drives, TravelTimeData, read_drives
from edge_agent.tasks.travel_time.examples import DriveExamples, driver_model
from edge_agent.tasks.travel_time.routes import BUMPS, KINDS, SIDE
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

CLIP = 0.1
FEW_DRIVES = 3.0  # a person with this many teaches half as much as one with thousands
OWN_PACE = 0.6  # the share of a driver's mean error that is put down to them, and not to the roads
BESIDE_SHARED = (0.15, 0.08, 0.1, 0.06)  # see `driver_model`
ALONE = (0.5, 0.3, 0.25, 0.2)
CENTRAL_RATE = 0.4


class DriverLearner(Descender):
    data: DriveExamples

    def lessons(self, weights: Floats) -> Batch | None:
        if not (count := self.data.examples):
            return None
        train = self.data.parts.train
        errors = np.log(train["seconds"] / self.engine.predict(weights, train))
        pace = np.exp(OWN_PACE * errors.sum() / (count + FEW_DRIVES))
        weight = np.full(count, 1 / (count + FEW_DRIVES), np.float32)
        return {**train, "seconds": train["seconds"] / pace, "weight": weight}

    def personalize(self, served: Floats) -> Floats:
        return self._fitted(served, BESIDE_SHARED)

    def train_alone(self, start: Floats) -> Floats:
        return self._fitted(start, ALONE)

    def score(self, weights: Floats, examples: int | None = None) -> Score | None:
        """Own weights would flatter themselves, so they are refitted without the newest fifth, and scored on it."""
        if not weights[self.shared :].any():
            return super().score(weights, examples)
        held = -math.ceil(self.data.examples / 5)
        older, newest = (rows(self.data.parts.train, part) for part in (slice(held), slice(held, None)))
        if not size(older):
            return None
        own = self.with_personal(weights[: self.shared])
        own[self.shared :] = driver_model(older, self.engine.predict(own, older), BESIDE_SHARED)
        outputs = self.engine.predict(own, newest), next(iter(self.data.baselines(newest).values()))
        return Score(*(float(self.data.error(output, newest).mean()) for output in outputs))

    def _fitted(self, weights: Floats, spreads: tuple[float, float, float, float]) -> Floats:
        shared, train = self.with_personal(weights[: self.shared]), self.data.parts.train
        if self.data.examples:
            shared[self.shared :] = driver_model(train, self.engine.predict(shared, train), spreads)
        return shared


class TravelTime(Task[TravelTimeData, Drives]):
    name = "travel-time"
    headline = "mae"
    settings = TravelTimeData
    learner = DriverLearner
    defaults: ClassVar[Mapping[str, Any]] = {
        **WHOLE_UPDATES,
        "baselines": ("alone", "central"),
        "rounds": 12,
        "privacy.clip": CLIP,
        "privacy.example_clip": CLIP,
        "training.learning_rate": 1.5,
        "training.final_rate_share": 0.3,
        "server.momentum": 0.5,
        "server.noise_limit": 0.02,
    }

    def read(self, settings: TravelTimeData) -> Dataset[Drives]:
        reader = TraceReader(settings)
        everyone = read_drives(reader, settings)
        people = {name: own for name, own in everyone.items() if len(own.seconds)}
        averages = averages_of(list(people.values()), settings.test_share) if people else None
        districts = districts_by({name: reader.centres[name] for name in people})
        # With no drive yet, a device can still answer from the shared model.
        return Dataset(people or everyone, averages, districts, reader.notes, reader.simulated)

    def prepare(self, records: Drives, context: Context[TravelTimeData]) -> DriveExamples:
        settings, model = context.settings, context.manifest.settings
        if bool(model.get("mapped")) != bool(settings.graph):
            raise InputError(
                f"data.graph must be {'unset' if settings.graph else 'set'}, as it is in the job"
            )
        if model.get("cell_m") != settings.cell_m:
            raise InputError(f"data.cell_m must be {model.get('cell_m')}, as it is in the job")
        return DriveExamples(records, settings, context.public if context.testing else None)

    def model_options(self, settings: TravelTimeData, dataset: Dataset[Drives] | None) -> Mapping[str, Any]:
        if dataset and not dataset.public:
            raise InputError(f"{settings.paths[0]}: it holds no drives. {' '.join(dataset.notes)}")
        shapes = {"kinds": len(KINDS), "cells": SIDE**2, "bumps": 2 * BUMPS}
        return {**shapes, "mapped": bool(settings.graph), "cell_m": settings.cell_m}

    def train_centrally(
        self, job: Job, engine: Engine, weights: Floats, everyone: Pooled, rng: np.random.Generator
    ) -> Floats:
        learners = [DriverLearner(job, engine, weights, one, rng) for one in everyone.people]
        shares = [one.examples and one.examples + FEW_DRIVES for one in everyone.people]
        return descend_together(learners, shares, weights, CENTRAL_RATE)


TASK = TravelTime()
