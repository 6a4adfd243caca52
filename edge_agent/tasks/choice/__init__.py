"""The task `choice`: which of several options a person picks, by logit models on any choice table."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from edge_agent.rounds.crowd import Pooled
from edge_agent.tasks.choice.central import fit_centrally
from edge_agent.tasks.choice.examples import ChoiceExamples
from edge_agent.tasks.choice.layout import Layout, layout_of
from edge_agent.tasks.choice.learner import ChoiceLearner
from edge_agent.tasks.choice.presets import check_alternatives, described
from edge_agent.tasks.choice.reader import MOST_CHOICES, read_choices
from edge_agent.tasks.choice.records import Choices
from edge_agent.tasks.choice.settings import ChoiceData
from edge_agent.tasks.definition import Context, Dataset, Task
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.job.spec import Job

CLIP = 12.0  # with attributes scaled to about 1, few people's updates over some ten choices pass it
NO_CLIP = 4096.0  # without noise: clipping anyone would move the estimate off the likelihood's maximum


class Choice(Task[ChoiceData, Choices]):
    name = "choice"
    headline = "accuracy"
    settings = ChoiceData
    learner = ChoiceLearner
    defaults: ClassVar[Mapping[str, Any]] = {
        "baselines": ("alone", "central"),
        "compression.keep": 1.0,
        "compression.upload_bits": 24,
        "compression.download_bits": 16,
        "privacy.clip": CLIP,
        "privacy.example_clip": CLIP,
        "training.final_rate_share": 1.0,  # so that every round gets the same share of the budget
        "server.momentum": 0.7,
        "promotion.tolerance": 0.03,  # votes count people, and a likelier model need not suit more of them
    }

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        """Newton's method needs few rounds, and under noise each further one takes budget from the others."""
        plain = job.model in ("default", "mnl")
        if job.privacy.noised:
            return {"rounds": 6 if plain else 10}
        rounds = 10 if plain else 40
        return {"privacy.clip": NO_CLIP, "rounds": rounds, "promotion.every": rounds}

    def read(self, settings: ChoiceData) -> Dataset[Choices]:
        return read_choices(settings)

    def prepare(self, records: Choices, context: Context[ChoiceData]) -> ChoiceExamples:
        in_sample = context.testing and context.public.settings.test == "none"
        return ChoiceExamples(records, layout_of(context.manifest), context.testing, in_sample)

    def model_options(self, settings: ChoiceData, dataset: Dataset[Choices] | None) -> Mapping[str, Any]:
        if dataset:
            layout: Layout = dataset.public.layout
            return layout.model_options()
        settings = described(settings)
        if settings.alternatives:
            check_alternatives(settings)
        return Layout.stated(settings).model_options()

    def train_centrally(
        self, job: Job, engine: Engine, weights: Floats, everyone: Pooled, rng: np.random.Generator
    ) -> Floats:
        return fit_centrally(engine, weights, everyone.sample_subjects(MOST_CHOICES, rng), rng)


TASK = Choice()
