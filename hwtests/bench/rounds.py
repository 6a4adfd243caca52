"""Rounds of four TLS devices beside Flower with PyTorch: the same GRU, first weights, records and local work.

Ours run on Mosquitto and a real coordinator, with signatures, secure sums and the default compression. Flower
sends plain float32. Neither side evaluates within a round: models are noted as they arrive and scored afterwards.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edge_agent.training.engine import Engine
from fleet_core.arrays import Doubles
from fleet_core.job.spec import Job, Promotion, Training
from hwtests.bench.environments import flower_with_torch
from hwtests.bench.live import models, sides
from hwtests.bench.live.course import Course, Trace
from hwtests.bench.live.roads import Roads
from hwtests.bench.row import Row, cost_row
from hwtests.network.conditions import Conditions, paper_network
from hwtests.peers.flower_rounds.model import BATCH_SIZE
from model_export.catalog import build_artifact

DEVICES, STEPS = 4, 32
JOB = Job(
    training=Training(batch_size=BATCH_SIZE, least_steps=STEPS, most_steps=STEPS),
    promotion=Promotion(every=1_000_000),
)
TRAINING_ROUNDS, EMPTY_ROUNDS, SUPPORTED_ROUNDS, WARM_UP = 20, 300, 3, 2
TARGET_SHARE = 0.9  # of the way from the last value's MAE to the best that Flower reaches
REPEATS_WITHIN = 0.002  # mph; the order in which Flower adds its clients' weights varies
NETWORKS = {"paper's network": paper_network(DEVICES), "1 Mbit/s": [Conditions(40, 1)] * DEVICES}
FASTEST, SUPPORTED = "Flower start_server", "Flower SuperLink"


def run() -> Iterator[Row]:
    data = Path(os.environ.get("WAYSIDE_DATA", ""), "los_loop/los_speed.csv.xz")
    if not data.exists():
        sys.exit("this suite trains on los_loop. Set WAYSIDE_DATA to the folder that docs/data.md describes")
    programs, roads = flower_with_torch() / "bin", Roads(data)
    artifact = build_artifact(f"{models.__file__}:gru")
    mae = partial(roads.mae, Engine(artifact))
    with tempfile.TemporaryDirectory() as scratch:
        training = Course(JOB, artifact, roads.write(Path(scratch), DEVICES), TRAINING_ROUNDS, WARM_UP)
        ours = sides.wayside(training)
        theirs = {one: sides.flower_fastest(training, programs, one) for one in (0.0, JOB.server.momentum)}
        yield from _costs("training round", ours, min(theirs.values(), key=lambda one: one.round_s), FASTEST)
        yield from _costs("training round", ours, _supported(training, programs), SUPPORTED)

        empty = replace(
            training, records=roads.write(Path(scratch), DEVICES, empty=True), rounds=EMPTY_ROUNDS
        )
        idle = sides.wayside(empty)
        yield from _costs("empty round", idle, sides.flower_fastest(empty, programs), FASTEST)
        yield from _costs("empty round", idle, _supported(empty, programs), SUPPORTED)

        curves = {momentum: np.array([*map(mae, one.weights)]) for momentum, one in theirs.items()}
        best = min(curve.min() for curve in curves.values())
        target = roads.last_value_mae - TARGET_SHARE * (roads.last_value_mae - best)
        momentum = min(curves, key=lambda momentum: _rounds_to(target, curves[momentum]))
        own = np.array([*map(mae, ours.weights)])
        yield cost_row(f"best MAE in {TRAINING_ROUNDS} rounds", "mph", float(own.min()), float(best), FASTEST)
        needed = _rounds_to(target, own), _rounds_to(target, curves[momentum])
        if needed[0] == len(own):
            sys.exit(f"Wayside did not reach an MAE of {target:.3f} in {TRAINING_ROUNDS} rounds")
        yield cost_row(f"rounds to MAE {target:.3f}", "rounds", *needed, FASTEST)
        for name, network in NETWORKS.items():
            mine, peer = (replace(training, rounds=rounds, warm_up=0, network=network) for rounds in needed)
            traces = sides.wayside(mine), sides.flower_fastest(peer, programs, momentum)
            ends = list(zip(traces, needed, strict=True))
            if max(mae(trace.weights[rounds]) for trace, rounds in ends) > target + REPEATS_WITHIN:
                sys.exit(f"on the {name}, a run did not learn as it had on loopback")
            seconds, sent = zip(*((float(t.seconds[n]), t.sent[n] / 1e6) for t, n in ends), strict=True)
            yield cost_row(f"time to that MAE, {name}", "s", seconds[0], seconds[1], FASTEST)
            yield cost_row(f"bytes to that MAE, {name}", "MB", sent[0], sent[1], FASTEST)


def _supported(course: Course, programs: Path) -> Trace:
    """Each of its rounds starts new processes, so none is warmer than another."""
    return sides.flower_supported(replace(course, rounds=SUPPORTED_ROUNDS, warm_up=0), programs)


def _costs(name: str, ours: Trace, theirs: Trace, peer: str) -> Iterator[Row]:
    yield cost_row(f"{name}, wall time", "ms", 1e3 * ours.round_s, 1e3 * theirs.round_s, peer)
    yield cost_row(f"{name}, a device's CPU", "ms", 1e3 * ours.device_cpu_s, 1e3 * theirs.device_cpu_s, peer)


def _rounds_to(target: float, curve: Doubles) -> int:
    """The curve's length, if it never gets there."""
    return int(np.argmax(np.append(curve, 0) <= target))
