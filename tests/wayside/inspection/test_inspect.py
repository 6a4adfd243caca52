"""`wayside data inspect`, on a week of three sensors with known faults."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from fleet_core.errors import InputError
from wayside.cli.data import app

HOSTILE = "$\\x$<b>\x1b[2J"


@pytest.fixture
def week(tmp_path):
    """Day 3 is absent. One sensor sticks for a day, one reads 900 km/h once, one stops after two days."""
    times = pd.date_range("2024-03-11", periods=7 * 24, freq="h")
    speeds = np.random.default_rng(0).uniform(40, 90, (len(times), 3)).round(1)
    frame = pd.DataFrame(speeds, times, ["frozen", "wild", HOSTILE])
    frame.iloc[96:120, 0], frame.iloc[5, 1], frame.iloc[48:, 2] = 55, 900, np.nan
    frame = frame.drop(times[48:72])
    long = frame.rename_axis("Zeit").reset_index().melt("Zeit", var_name="Site", value_name="Speed (km/h)")
    long.assign(Flow=1).to_csv(tmp_path / "week.csv", index=False, date_format="%d/%m/%Y %H:%M")
    return tmp_path / "week.csv", frame


def inspect(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_json_gives_the_figures_and_names_the_faults(week):
    path, frame = week
    found = json.loads(inspect(path, "--set", "data.value=speed", "--json"))
    assert (found["sensors"], found["steps"], found["step_seconds"]) == (3, 144, 3600)
    assert found["start"] == "2024-03-11T00:00:00"
    assert found["missing"] == pytest.approx(96 / 432)
    assert found["mean"] == pytest.approx(np.nanmean(frame))
    assert (found["stuck"], found["implausible"]) == (["frozen"], ["wild"])
    assert found["gaps"] == [{"start": "2024-03-13T00:00:00", "seconds": 86_400}]
    assert [one["longest_gap_steps"] for one in found["by_sensor"]] == [0, 0, 96]


def test_the_proposed_lines_read_the_same_from_a_job_file(week, tmp_path):
    first = json.loads(inspect(week[0], "--set", "data.value=speed", "--json"))
    job = tmp_path / "job.toml"
    job.write_text(f"rounds = 3\n[privacy]\nepsilon = 8\n{first['job_lines']}\npaths = '{week[0]}'")
    assert 'value = "Speed (km/h)"' in first["job_lines"]
    assert json.loads(inspect("--job", job, "--json"))["by_sensor"] == first["by_sensor"]


def test_a_misspelt_data_key_is_refused(week, tmp_path):
    (tmp_path / "job.toml").write_text("[data]\nvalu = 'speed'\n")
    with pytest.raises(InputError, match=r"Did you mean 'data\.value'"):
        inspect(week[0], "--job", tmp_path / "job.toml")


def test_the_heat_maps_show_gaps_and_stuck_stretches(week, tmp_path):
    text = inspect(week[0], "--set", "data.value=speed", "--heatmap", tmp_path / "map.png")
    assert f"frozen |{'#' * 16}{' ' * 8}{'#' * 8}{'!' * 8}{'#' * 16}|" in text
    assert "\x1b" not in text
    pixels = (imread(tmp_path / "map.png")[..., :3] * 255).round()
    grey, red = ((pixels == colour).all(axis=2).sum() for colour in ([217, 217, 217], [230, 38, 46]))
    assert grey / red == pytest.approx((72 + 96) / 25, rel=0.15)


def test_bad_input_is_one_line_and_status_2(week):
    command = [sys.executable, "-c", "from wayside.cli.main import main; main()", "data", "inspect", week[0]]
    result = subprocess.run([*command, "--set", "data.value=sped"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "data.value" in result.stderr


def test_every_value_is_shown_before_one_is_chosen(week):
    path, frame = week
    found = json.loads(inspect(path, "--json"))
    assert (found["value"], found["mean"]) == ("Flow", 1)
    speed = {"name": "Speed (km/h)", "readings": 336, "mean": pytest.approx(np.nanmean(frame))}
    assert found["other_values"] == [speed]
    assert "training needs data.value" in found["notes"][0]


def test_a_job_files_paths_are_found_beside_it(week):
    job = week[0].with_name("job.toml")
    job.write_text('[data]\npaths = "week.csv"\n')
    assert json.loads(inspect("--job", job, "--json"))["steps"] == 144


def test_a_bad_setting_is_traced_to_its_job_file(week):
    job = week[0].with_name("job.toml")
    job.write_text('[data]\nstep = "7min"\n')
    with pytest.raises(InputError, match=r"job\.toml: data\.step"):
        inspect(week[0], "--job", job)
