"""What a live model reads beside the readings: the graph, outside signals, other devices, and a borrowed model."""

import time
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from edge_agent.serving.bulletin import Origin, tabulate
from edge_agent.serving.outlook import Model, is_isolated
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import save_artifact
from fleet_core.errors import InputError
from model_export.catalog import build_artifact
from tests.edge_agent.daemon import roads
from tests.edge_agent.daemon.roads import DAY, Street, Unit, artifact, job_with, readings, time_of


def reading_also(**settings):
    """The linear model, for which the device also builds the inputs that `settings` ask for."""
    manifest = artifact().manifest
    return replace(
        artifact(), manifest=msgspec.structs.replace(manifest, settings=manifest.settings | settings)
    )


def test_the_graph_and_the_weather_reach_the_model_and_outlast_a_broken_file(tmp_path):
    graph, weather = tmp_path / "roads.csv", tmp_path / "weather.csv"
    graph.write_text("from,to,weight\nn3,n1,1\nn1,elsewhere,1\n")
    weather.write_text("time,rain\n" + "".join(f"{time_of(12 * hour)},{hour % 5}\n" for hour in range(24)))
    unit = Unit(tmp_path / "state", overrides=[f"data.graph={graph}", f"data.outside_paths={weather}"])
    unit.push(readings(0, DAY, ("n1", "n2", "n3")))
    for _ in range(2):
        unit.duty.surroundings.look()
        data = unit.duty.prepare(job_with(), reading_also(vicinity=1).manifest).data
        assert data.vicinity.nodes.tolist() == [[0, 2], [1, -1], [2, 0]]
        np.testing.assert_array_equal(data.series.outside[:, 0], np.arange(DAY) // 12 % 5)
        weather.write_text("rain\n1\n")
    assert "weather.csv: no column of dates" in str(unit.duty.describe()["problems"])


def test_a_borrowed_model_serves_until_the_fleet_promotes_one(tmp_path):
    save_artifact(artifact(), tmp_path / "artifact")
    unit = Unit(tmp_path / "state", overrides=[f"forecast.model={tmp_path / 'artifact'}"])
    unit.push(readings(0, DAY))
    for version, job in ((0, 0), (1, 7)):
        unit.duty.serve(Model(Origin(7, version, False), job_with(), Engine(artifact()), artifact().weights))
        assert unit.bulletin().model.job == job
    with pytest.raises(InputError, match="nowhere"):
        Unit(tmp_path / "other", overrides=[f"forecast.model={tmp_path / 'nowhere'}"])


def test_a_borrowed_model_that_was_trained_on_isolated_sensors_is_served_so(tmp_path):
    save_artifact(build_artifact("traffic-linear", per_example=True), tmp_path / "artifact")
    unit = Unit(tmp_path / "state", overrides=[f"forecast.model={tmp_path / 'artifact'}"])
    unit.push(readings(0, DAY))
    assert unit.bulletin().model.job == 0
    assert is_isolated(unit.duty.forecaster.model.job)


def test_live_devices_sum_once_a_step_and_forecast_alone_when_one_falls_silent(tmp_path, monkeypatch):
    mix = reading_also(areas=9, lockstep=1)
    monkeypatch.setattr(roads, "artifact", lambda: mix)
    street = Street(tmp_path, job_with("rounds=2", "lockstep.patience_s=100000"), (DAY,) * 3).finish()
    units = list(street.units.values())

    def hear(step):
        give_up = time.monotonic() + 120
        while any(unit.bulletin().group != "heard" for unit in units):
            assert time.monotonic() < give_up
            for _ in range(10):
                street.wait(0.5)
                time.sleep(0.03)
        assert units[0].bulletin().sensors[0].last_time == time_of(step)

    try:
        hear(DAY - 1)
        usage = units[0].device.groups[1].usage
        before = usage.round_trips
        for unit in units[:2]:
            unit.push(readings(DAY, DAY + 1))
        alone = units[0].bulletin()
        assert (alone.group, alone.model.job) == ("silent", 1)
        assert "were not heard" in tabulate(alone)
        units[2].push(readings(DAY, DAY + 1))
        hear(DAY)
        assert usage.round_trips == before + 1
    finally:
        for unit in units:
            unit.duty.interrupt()
