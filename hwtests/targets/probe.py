"""Runs on a target with its installed agent: trains and encodes fixed inputs, and prints what came of them.

SLOT/bin/python probe.py ARTIFACT THREADS > RESULTS.npz
"""

import hashlib
import io
import platform
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_name

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import TrafficData
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import load_artifact
from fleet_core.job.spec import Training
from fleet_core.kernels.clip import round_within
from fleet_core.kernels.noise import add_noise
from fleet_core.kernels.prune import Mask, prune
from fleet_core.kernels.quantize import dequantize, quantize
from fleet_core.kernels.stream import KeyStream

STEPS = 10
TIMINGS = 3
SENSORS, READINGS = 8, 864
VALUES = 100_003  # no multiple of any vector width


def probe(folder: Path, threads: int) -> dict[str, Any]:
    artifact, training = load_artifact(folder), Training()
    engine, rng = Engine(artifact, threads), np.random.default_rng(0)
    times = (300 * np.arange(READINGS)).astype("datetime64[s]")
    speeds = (80 + rng.integers(-2, 3, (READINGS, SENSORS)).cumsum(axis=0) / 4).astype(np.float32)
    series = Series(tuple(map(str, range(SENSORS))), speeds, times, 300)
    examples = TrafficData(series, None, artifact.manifest).sample(STEPS * training.batch_size, rng)
    seconds = []
    for _ in range(1 + TIMINGS):  # the first also loads the graph
        state, began = engine.start(artifact.weights), time.perf_counter()
        loss = engine.train(state, examples, training.batch_size, training.learning_rate, seed=0)
        seconds.append(time.perf_counter() - began)
    return {
        "machine": platform.machine(),
        "core": get_host_cpu_name(),
        "loss": loss,
        "update": state.weights - artifact.weights,
        "forecast": engine.predict(state.weights, examples),
        "step_s": np.median(seconds[1:]) / STEPS,
        **_digests(),
    }


def _digests() -> dict[str, str]:
    """Of what must agree bit for bit: otherwise masks would not cancel, or copies of the model would part."""
    values = (np.random.default_rng(1).integers(-(2**20), 2**20, VALUES) / 2**20).astype(np.float32)
    patch = quantize(values, 3, seed=1)
    integers = round_within(values, 1 / 8, 8, 1e6, seed=2)
    noised = integers.copy()
    add_noise(noised, 3.0, KeyStream(bytes(32)))
    outputs = {
        "quantize": patch,
        "dequantize": dequantize(patch, 3, VALUES).tobytes(),
        "prune": prune(values, Mask(VALUES, 0.5, 3), None, 0.0).tobytes(),
        "round": integers.tobytes(),
        "noise": noised.tobytes(),
        "mask": KeyStream(bytes(32)).read(VALUES, np.uint16).tobytes(),
    }
    return {f"digest_{name}": hashlib.sha256(data).hexdigest() for name, data in outputs.items()}


if __name__ == "__main__":
    buffer = io.BytesIO()
    np.savez(buffer, **probe(Path(sys.argv[1]), int(sys.argv[2])))
    sys.stdout.buffer.write(buffer.getvalue())
