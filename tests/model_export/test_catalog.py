import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edge_agent.tasks.catalog import BUILT_IN
from edge_agent.training.engine import Engine
from fleet_core.artifact.bundle import pack_artifact
from fleet_core.errors import InputError
from model_export import cache
from model_export.catalog import build_artifact, built_in_models
from model_export.exporter import assembly

MODEL = """
from pathlib import Path
import torch
from model_export.recipe import Recipe

class Scaled(torch.nn.Linear):
    def forward(self, x):
        from neighbour import FACTOR
        return super().forward(x) * FACTOR + float(Path(__file__).with_name("offset.txt").read_text())

def build(width=2):
    inputs, targets = {"x": torch.ones(4, 3)}, {"y": torch.ones(4, width)}
    return Recipe(Scaled(3, width, bias=False), torch.nn.MSELoss(), inputs, targets)

def wrong():
    return torch.nn.Linear(3, 2)

def broken():
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYSIDE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "neighbour.py").write_text("FACTOR = 2")
    (tmp_path / "offset.txt").write_text("0")
    (tmp_path / "model.py").write_text(MODEL)
    return tmp_path / "model.py"


@pytest.mark.parametrize("name", ["traffic-district", "traffic-mlp", "traffic-linear", "traffic-gru"])
def test_the_small_traffic_models_export_small_enough_for_a_slow_link(name):
    artifact = build_artifact(name, per_example=True)
    assert (artifact.manifest.name, artifact.manifest.task) == (name, "traffic")
    assert len(pack_artifact(artifact)) < 16_000


def test_every_task_has_models_and_no_two_share_a_name():
    tasks = built_in_models()
    names = [name for models in tasks.values() for name in models]
    assert set(tasks) == {"traffic", *BUILT_IN} and len(names) == len(set(names))
    assert build_artifact("default", task="traffic").manifest.name == "traffic-district"


def test_a_cached_built_in_model_loads_without_torch():
    assert build_artifact("traffic-linear", sensors=5).manifest.settings["sensors"] == 5
    assert build_artifact("traffic-linear", sensors=6).manifest.settings["sensors"] == 6
    script = """
import sys
from model_export.catalog import build_artifact
assert build_artifact("traffic-linear", sensors=5).manifest.settings["sensors"] == 5
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_options_reach_the_function_that_accepts_them_and_the_seed_sets_the_weights(model_file):
    def weights(seed):
        return build_artifact(f"{model_file}:build", seed=seed, width=5, sensors=9).weights.tolist()

    assert len(weights(1)) == 15
    assert weights(1) == weights(1) != weights(2)


def test_a_users_model_is_cached_until_anything_it_reads_changes(model_file, monkeypatch):
    checks, check = [], assembly.check_artifact
    monkeypatch.setattr(assembly, "check_artifact", lambda *given: checks.append(check(*given)))

    def prediction():
        engine = Engine(build_artifact(f"{model_file}:build"))
        return engine.predict(np.ones(6, np.float32), {"x": np.ones((1, 3))})[0, 0]

    assert (prediction(), prediction(), len(checks)) == (6, 6, 1)
    model_file.with_name("neighbour.py").write_text("FACTOR = 3")
    assert prediction() == 9
    model_file.with_name("offset.txt").write_text("1")
    assert prediction() == 10


def test_a_change_to_wayside_itself_empties_the_cache(tmp_path, monkeypatch):
    artifact, builds = build_artifact("traffic-linear"), []
    source = tmp_path / "package" / "cache.py"
    source.parent.mkdir()
    monkeypatch.setattr(cache, "__file__", str(source))
    for text in ("one", "one", "two"):
        source.write_text(text)
        cache.cached("request", lambda text=text: builds.append(text) or artifact)
    assert builds == ["one", "two"]


def test_a_damaged_or_unwritable_cache_is_harmless(own_cache, monkeypatch):
    first = build_artifact("traffic-linear")
    (stored,) = own_cache.rglob("step.onnx")
    stored.write_bytes(b"damaged")
    assert build_artifact("traffic-linear").graphs == first.graphs
    assert stored.read_bytes() == first.graphs["step"]
    monkeypatch.setenv("WAYSIDE_CACHE", str(stored))
    assert build_artifact("traffic-linear").graphs == first.graphs


def test_writers_that_race_leave_one_whole_entry(own_cache):
    artifact = build_artifact("traffic-linear")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda turn: cache.cached(str(turn // 8), lambda: artifact), range(40)))
    assert all(one.graphs == artifact.graphs for one in found)
    for request in range(5):
        cache.cached(str(request), lambda: pytest.fail("not cached"))
    assert not list(Path(own_cache).rglob(".*"))


@pytest.mark.parametrize(
    ("model", "task", "reason"),
    [
        ("traffic-mpl", None, "unknown model 'traffic-mpl'. Choose traffic-mlp"),
        ("default", None, "Give --task"),
        ("traffic-linear", "choice", "a model for traffic, not for choice"),
        ("absent.py:build", None, "absent.py: no such file"),
        ("{file}", None, "name the function"),
        ("{file}:bild", None, "no function 'bild'"),
        ("{file}:wrong", None, "returned a Linear"),
        ("{file}:broken", None, "model.py, line 19: ZeroDivisionError"),
    ],
)
def test_a_wrong_name_or_file_is_refused_with_the_fix(model_file, model, task, reason):
    with pytest.raises(InputError, match=reason):
        build_artifact(model.format(file=model_file), task=task)
