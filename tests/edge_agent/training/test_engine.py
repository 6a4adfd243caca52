import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import save_artifact
from fleet_core.errors import InputError
from model_export.exporter import export
from model_export.recipe import Recipe


class Offsets(nn.Module):
    """x . slope + offset[sensor]"""

    def __init__(self):
        super().__init__()
        self.slope, self.offset = nn.Linear(3, 1, bias=False), nn.Embedding(4, 1)

    def forward(self, x, sensor):
        return (self.slope(x) + self.offset(sensor))[:, 0]


TRUTH = np.array([1, -2, 0.5, 0, 1, 2, 3], np.float32)


def examples(count):
    rng = np.random.default_rng(0)
    x, sensor = rng.standard_normal((count, 3), np.float32), rng.integers(4, size=count)
    return {"x": x, "sensor": sensor, "y": x @ TRUTH[:3] + TRUTH[3:][sensor]}


def rows(batch, start, stop):
    return {name: array[start:stop] for name, array in batch.items()}


@pytest.fixture(scope="module")
def artifact():
    inputs = {name: torch.from_numpy(array) for name, array in examples(8).items()}
    targets = {"y": inputs.pop("y")}
    return export(Recipe(Offsets(), nn.MSELoss(), inputs, targets, ("offset",)), "offsets", per_example=True)


@pytest.fixture(scope="module")
def engine(artifact):
    return Engine(artifact)


def fresh(engine):
    return engine.start(np.zeros(7, np.float32))


def test_training_finds_the_true_weights_in_place(engine):
    start = np.zeros(7, np.float32)
    state = engine.start(start)
    held = state.weights
    engine.train(state, examples(8003), 16, 0.05)
    np.testing.assert_allclose(held, TRUTH, atol=1e-3)
    assert state.steps == 500
    assert not start.any()


def test_steps_come_out_the_same_however_they_are_split_among_calls(engine):
    batch, whole, parts = examples(500), fresh(engine), fresh(engine)
    loss = engine.train(whole, batch, 2, 0.01)
    losses = [engine.train(parts, rows(batch, start, start + 2), 2, 0.01) for start in range(0, 500, 2)]
    np.testing.assert_allclose(whole.weights, parts.weights, rtol=1e-5)
    assert loss == pytest.approx(np.mean(losses))


def test_weights_overwritten_between_calls_are_the_ones_trained(engine):
    state = fresh(engine)
    engine.train(state, examples(8), 8, 0.01)
    state.weights[:] = TRUTH
    assert engine.train(state, examples(8), 8, 0.0) < 1e-10


def test_the_moments_of_an_idle_weight_never_turn_denormal(engine):
    state, batch = fresh(engine), examples(1200)
    engine.train(state, batch, 600, 0.01)
    engine.train(state, batch | {"sensor": np.zeros(1200, np.int64)}, 1, 0.01)
    assert not state.moments[0][4:].any()


@pytest.mark.parametrize("count", [0, 1, 700])
def test_predicts_any_number_of_examples_from_any_layout(engine, count):
    batch = examples(count)
    loose = {"x": np.asfortranarray(batch["x"], np.float64), "sensor": batch["sensor"].astype(np.int32)}
    np.testing.assert_allclose(engine.predict(TRUTH, loose), batch["y"], atol=1e-5)


def test_clipped_gradient_has_its_closed_form(engine):
    batch = examples(600)
    gradients = -2 * batch["y"][:, None] * batch["x"]
    gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True) / 3, 1)
    found = engine.clipped_gradient(np.zeros(7, np.float32), batch, 3.0)
    np.testing.assert_allclose(found, gradients.sum(0), rtol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_examples_without_a_finite_gradient_add_nothing(engine, value):
    batch = examples(5) | {"x": np.full((5, 3), value, np.float32)}
    assert engine.clipped_gradient(TRUTH, batch, 1.0).tolist() == [0, 0, 0]


def test_threads_share_an_engine_without_disturbing_each_other(artifact):
    shared, batch = Engine(artifact), examples(2000)

    def work(rate):
        state = fresh(shared)
        shared.train(state, batch, 4, rate)
        return shared.predict(state.weights, batch)

    rates = [0.0001, 0.001, 0.01] * 2
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(list(pool.map(work, rates)), [work(rate) for rate in rates])


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ({"x": np.zeros((8, 4), np.float32)}, {}, r"needs 'x' as float32 \(8, 3\)"),
        ({"y": np.zeros(7, np.float32)}, {}, r"needs 'y' as float32 \(8,\)"),
        ({"sensor": np.zeros(8)}, {}, "needs 'sensor' as int64"),
        ({"sensor": np.full(8, 4)}, {}, "fits this data"),
        ({}, {"batch_size": 9}, "batches of 9 from 8"),
        ({}, {"proximal": 0.1}, "needs an anchor"),
    ],
)
def test_examples_that_do_not_fit_are_refused_and_change_nothing(engine, change, options, reason):
    state = fresh(engine)
    with pytest.raises(InputError, match=reason):
        engine.train(state, examples(8) | change, **{"batch_size": 8, "learning_rate": 0.1} | options)
    assert state.steps == 0
    assert not state.weights.any()


WATCH_TELEMETRY = """
import os, sys
seen = []
class Watch:
    def find_spec(self, name, *rest):
        if name == "onnxruntime":
            seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.meta_path.insert(0, Watch())
import {module}
assert seen and set(seen) == {{"1"}}, seen
"""


@pytest.mark.parametrize("module", ["edge_agent.training.engine", "model_export.exporter"])
def test_telemetry_is_off_before_onnxruntime_loads(module):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, "-c", WATCH_TELEMETRY.format(module=module)], env=environment, check=True)


AGENT = """
import importlib, pathlib, pkgutil, sys
import numpy as np
import edge_agent
from edge_agent.training.engine import Engine
from fleet_core.artifact import bundle, folder
for module in pkgutil.walk_packages(edge_agent.__path__, "edge_agent."):
    importlib.import_module(module.name)
packed = bundle.pack_artifact(folder.load_artifact(pathlib.Path(sys.argv[1])))
artifact = bundle.unpack_artifact(packed, 1 << 20)
engine = Engine(artifact)
state = engine.start(artifact.weights)
engine.train(state, {"x": np.ones((2, 3)), "sensor": np.arange(2), "y": np.full(2, 9)}, 2, 0.1)
assert state.weights[:3].all()
assert not {"torch", "onnx"} & set(sys.modules)
"""


def test_the_whole_agent_loads_and_trains_without_torch_or_onnx(artifact, tmp_path):
    save_artifact(artifact, tmp_path)
    subprocess.run([sys.executable, "-c", AGENT, tmp_path], check=True)
