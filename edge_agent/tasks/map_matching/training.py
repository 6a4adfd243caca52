"""Trains a matcher with all its data in one place. Baselines use this, and split training is held against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.map_matching.guides import guide_for
from edge_agent.tasks.map_matching.matcher import Model, with_weights
from edge_agent.tasks.map_matching.slots import pieces, trip_input
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trip
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.map_matching import SLOT_WIDTH, SLOTS

CHUNK = 1024  # examples whose options are in memory at once


@dataclass(frozen=True)
class Schedule:
    rounds: int = 3  # in each, the options are laid out anew from the encoder as it then is
    passes: int = 5  # over the examples in a round
    batch_size: int = 16
    learning_rate: float = 0.02  # at first; it falls to zero along a cosine


def train_unsplit(
    streets: Streets,
    whole: Artifact,
    parts: Model,
    trips: Sequence[Trip],
    schedule: Schedule,
    seed: int = 0,
    on_round: Callable[[float, Model], None] | None = None,
) -> Model:
    """Trains the export `whole` on trips seen by one operator or two, which share one encoder."""
    examples = [piece for trip in trips for piece in pieces(trip)]
    if not examples:
        raise InputError("no trips to train on. Give the routes and traces of more people")
    engine, encoder = Engine(whole), Engine(parts.encoder)
    guide, state = guide_for(streets, whole.manifest.settings), engine.start(whole.weights)
    rng, slots = np.random.default_rng(seed), np.stack([both_inputs(example) for example in examples])
    chunks, done = -(-len(examples) // CHUNK), 0
    for _ in range(schedule.rounds):
        losses = []
        for rows in np.array_split(rng.permutation(len(examples)), chunks):
            weights = with_weights(parts.encoder, whole.manifest, state.weights).weights
            totals = sum(encoder.predict(weights, {"slots": slots[rows, side]}) for side in (0, 1))
            routes = [examples[row].truth.edges for row in rows]
            batch = {"slots": slots[rows]} | guide.lessons(np.asarray(totals), routes)
            for _ in range(schedule.passes):
                share = (done + 0.5) / (schedule.rounds * chunks * schedule.passes)
                rate, order = (
                    schedule.learning_rate * (1 + np.cos(np.pi * share)) / 2,
                    rng.permutation(len(rows)),
                )
                shuffled = {name: array[order] for name, array in batch.items()}
                losses.append(engine.train(state, shuffled, min(schedule.batch_size, len(rows)), rate))
                done += 1
        if on_round:
            on_round(float(np.mean(losses)), parts.trained(whole.manifest, state.weights))
    return parts.trained(whole.manifest, state.weights)


def both_inputs(trip: Trip) -> Floats:
    """(2, SLOTS, SLOT_WIDTH) for the export `whole`, from the first two operators that saw the trip."""
    slots = np.zeros((2, SLOTS, SLOT_WIDTH), np.float32)
    for side, operator in zip(range(2), trip.traces, strict=False):
        slots[side] = trip_input(trip, operator)
    return slots
