import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from edge_agent.intake.series import Series
from fleet_core.artifact.folder import save_artifact
from fleet_core.errors import InputError
from model_export.catalog import build_artifact
from wayside.cli.main import app
from wayside.simulation.traffic.transfer import transfer


@pytest.fixture
def command(tmp_path):
    """Speeds that rise by 1 at each step, and a model that forecasts a rise of one fiftieth of a level."""
    artifact = build_artifact("traffic-linear")
    weights = artifact.weights.copy()
    weights[next(span for span in artifact.manifest.spans if span.name == "head.bias").place] = 0.1
    save_artifact(replace(artifact, weights=weights), tmp_path / "artifact")
    times = pd.date_range("2026-03-02", periods=200, freq="h", name="time")
    pd.DataFrame({name: 92.9 + np.arange(200) for name in "ab"}, times).to_csv(tmp_path / "speeds.csv")

    def run(*more):
        given = ["transfer", str(tmp_path / "artifact"), "--data", str(tmp_path / "speeds.csv"), *more]
        return CliRunner().invoke(app, given, catch_exceptions=False).stdout

    return run


def test_a_model_is_scored_on_another_network_as_it_stands(command, tmp_path):
    figures = json.loads(command("--json", "--predictions", str(tmp_path / "out.csv")))
    assert figures["baselines"]["last_value"]["mae"] == pytest.approx(6.5, rel=1e-4)
    # The level is 200, so it forecasts a rise of 4. Up to two steps ahead the last value does as well or better.
    assert figures["test"]["mae"] == pytest.approx(np.mean([1, *np.abs(np.arange(2, 13) - 4)]), rel=1e-3)
    assert len(pd.read_csv(tmp_path / "out.csv")) == 2 * 29 * 12
    assert "last value" in command()


def test_it_overwrites_no_input_and_takes_no_training_setting(command, tmp_path):
    with pytest.raises(InputError, match="one of the inputs"):
        command("--predictions", str(tmp_path / "speeds.csv"))
    with pytest.raises(InputError, match="nothing is trained"):
        command("--set", "rounds=3")


@pytest.mark.parametrize("per_example", [False, True])
def test_a_model_trained_on_isolated_sensors_is_fed_no_other_sensor(per_example):
    artifact = build_artifact("traffic-linear", per_example=per_example)
    weights = np.random.default_rng(0).normal(0, 1e-3, artifact.weights.size).astype(np.float32)
    head = next(span for span in artifact.manifest.spans if span.name == "head.bias")
    weights[head.place] = 0.1
    values = np.float32(92.9) + np.arange(200, dtype=np.float32)[:, None] * np.float32([1, 1])
    times = np.datetime64("2026-03-02T00:00:00") + 3600 * np.arange(200)

    def first_sensors():
        series = Series(("a", "b"), values, times, 3600)
        return transfer(replace(artifact, weights=weights), series, devices=1).forecast[:, :, 0]

    before = first_sensors()
    values[165:, 1] /= 2
    assert np.array_equal(first_sensors(), before) == per_example
