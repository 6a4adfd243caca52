"""A traveller's picks among the trip planner's options, as the phone app also turns them into a batch."""

from collections.abc import Sequence

from edge_agent.tasks.choice.examples import ChoiceExamples
from edge_agent.tasks.choice.layout import layout_of
from edge_agent.tasks.choice.questions import Decision, as_choices
from fleet_core.arrays import Batch
from fleet_core.artifact.manifest import Manifest

NEWEST = 256


def trip_examples(manifest: Manifest, decisions: Sequence[Decision]) -> ChoiceExamples:
    layout = layout_of(manifest)
    return ChoiceExamples(as_choices(layout, decisions[-NEWEST:]), layout, testing=False)


def trip_batch(manifest: Manifest, decisions: Sequence[Decision]) -> Batch:
    return trip_examples(manifest, decisions).parts.train
