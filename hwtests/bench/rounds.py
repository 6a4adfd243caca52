"""Rounds of four TLS devices beside Flower with PyTorch: the same GRU, first weights, records and local work.

Ours run on Mosquitto and a real coordinator, with signatures, secure sums and the default compression. Flower
sends plain float32. Neither side evaluates within a round: models are noted as they arrive and scored afterwards.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.job.spec import Job, Promotion, Server, Training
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
    server=Server(momentum=0.3),  # the better of 0, 0.3 and 0.6 on validation data, for either side
    promotion=Promotion(every=1_000_000),
)
TRAINING_ROUNDS, EMPTY_ROUNDS, SUPPORTED_ROUNDS, WARM_UP = 20, 300, 3, 2
TARGET_SHARE = 0.9  # of the way from the last value's MAE to the best that Flower reaches
SPARE = 2  # rounds, as the order in which Flower adds its clients' weights varies from run to run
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
        ours, theirs = sides.wayside(training), sides.flower_fastest(training, programs)
        yield from _costs("training round", ours, theirs, FASTEST)
        yield from _costs("training round", ours, _supported(training, programs), SUPPORTED)

        empty = replace(
            training, records=roads.write(Path(scratch), DEVICES, empty=True), rounds=EMPTY_ROUNDS
        )
        idle = sides.wayside(empty)
        plain = replace(empty, job=structs.replace(JOB, server=Server(momentum=0)))  # Flower's cheapest
        yield from _costs("empty round", idle, sides.flower_fastest(plain, programs), FASTEST)
        yield from _costs("empty round", idle, _supported(empty, programs), SUPPORTED)

        own_best, best = (min(map(mae, trace.weights)) for trace in (ours, theirs))
        yield cost_row(f"best MAE in {TRAINING_ROUNDS} rounds", "mph", own_best, best, FASTEST)
        target = roads.last_value_mae - TARGET_SHARE * (roads.last_value_mae - best)
        reached = partial(_rounds_to, target, mae)
        yield cost_row(f"rounds to MAE {target:.3f}", "rounds", reached(ours), reached(theirs), FASTEST)
        for name, network in NETWORKS.items():
            slow = replace(training, warm_up=0, network=network)
            mine = sides.wayside(replace(slow, rounds=reached(ours) + SPARE))
            peer = sides.flower_fastest(replace(slow, rounds=reached(theirs) + SPARE), programs)
            own, other = reached(mine), reached(peer)
            yield cost_row(f"time to it, {name}", "s", mine.seconds[own], peer.seconds[other], FASTEST)
            yield cost_row(
                f"bytes to it, {name}", "MB", mine.sent[own] / 1e6, peer.sent[other] / 1e6, FASTEST
            )


def _supported(course: Course, programs: Path) -> Trace:
    """Each of its rounds starts new processes, so none is warmer than another."""
    return sides.flower_supported(replace(course, rounds=SUPPORTED_ROUNDS, warm_up=0), programs)


def _costs(name: str, ours: Trace, theirs: Trace, peer: str) -> Iterator[Row]:
    yield cost_row(f"{name}, wall time", "ms", 1e3 * ours.round_s, 1e3 * theirs.round_s, peer)
    yield cost_row(f"{name}, a device's CPU", "ms", 1e3 * ours.device_cpu_s, 1e3 * theirs.device_cpu_s, peer)


def _rounds_to(target: float, mae: Callable[[Floats], float], trace: Trace) -> int:
    for rounds, weights in enumerate(trace.weights):
        if mae(weights) <= target:
            return rounds
    sys.exit(f"a run did not reach an MAE of {target:.3f} in {len(trace.weights) - 1} rounds")
