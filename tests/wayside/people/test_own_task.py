"""The tutorial in docs/own-task.md, step by step."""

import csv
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wayside
from firmware_profiles import load_profile
from firmware_profiles.bundle.build import build_bundle
from fleet_core.artifact.folder import load_artifact
from tests.live import WAYSIDE, LiveFleet, free_ports, wait_for

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples/commute-delay"
TASK = EXAMPLE / "commute_delay/task.py"


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    path = tmp_path_factory.mktemp("trips") / "trips.csv"
    path.write_bytes(subprocess.check_output([sys.executable, EXAMPLE / "make_trips.py"]))
    return path


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=EXAMPLE, check=True
    )
    return next(folder.glob("*.whl"))


def simulate(trips, out, *overrides, predictions=None):
    flags = {"task": str(TASK), "data.paths": [str(trips)]}
    return wayside.simulate(wayside.load_simulation(None, overrides, flags), out, predictions)


def test_the_tutorial_shows_the_files_that_are_tested():
    shown = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-task.md").read_text(), re.DOTALL)
    assert TASK.read_text() in shown and TASK.with_name("model.py").read_text() in shown


def test_by_default_it_is_private_and_beats_each_person_alone(trips, tmp_path):
    report = simulate(trips, tmp_path, predictions=tmp_path / "test.csv")
    assert (report.devices, report.privacy.mode, report.privacy.unit) == (60, "private", "person")
    assert 7 < report.privacy.epsilon <= 8
    assert report.test["mae"] < 0.75 * report.baselines["each_device_alone"]["mae"]
    tested = pd.read_csv(trips).query("day >= 18").sort_values(["person", "day"])
    assert report.baselines["always_on_time"]["mae"] == pytest.approx(tested.delay_min.abs().mean())
    with (tmp_path / "test.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["person"], row["example"]))
    errors = np.array([float(row["output"]) for row in rows]) - tested.delay_min
    assert report.test["mae"] == pytest.approx(errors.abs().mean(), rel=1e-4)
    assert report.spread.over_people["always_on_time"].p < 1e-6


def test_people_who_share_devices_are_all_scored_over_several_seeds(trips, tmp_path):
    settings = "devices=4", "seeds=2", "privacy.epsilon=inf", "rounds=20", "baselines=central"
    report = simulate(trips, tmp_path, *settings)
    assert (report.devices, report.people, len(report.spread.seeds)) == (4, 60, 2)
    assert report.spread.over_seeds["all_data_in_one_place"].pairs == 2
    assert load_artifact(tmp_path / "artifact").weights[:3] == pytest.approx([2, 3, 5], abs=0.8)
    assert "Over 2 seeds" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.step=5min", "unknown setting 'data.step'"),
        ("devices=61", "60 people"),
        ("options.wide=1", "no option"),
    ],
)
def test_a_setting_that_does_not_fit_the_task_is_named(trips, tmp_path, override, message):
    with pytest.raises(wayside.InputError, match=message):
        simulate(trips, tmp_path, override)


def test_the_installed_plug_in_trains_on_a_live_fleet_and_answers_on_the_device(
    trips, wheel, tmp_path, monkeypatch
):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    table = pd.read_csv(trips)
    with LiveFleet(tmp_path) as fleet:
        for number, (people, port) in enumerate(
            zip((["p0"], ["p1"], ["p2", "p3"]), free_ports(3), strict=True)
        ):
            table[table.person.isin(people)].to_csv(tmp_path / f"{number}.csv", index=False)
            words = ["agent", "run", "--state", fleet.enrol(f"d{number}"), "--task", "commute-delay"]
            words += ["--data", tmp_path / f"{number}.csv", "--set", f"http.port={port}"]
            (tmp_path / "roomy.toml").write_text(
                'name = "roomy"\narchitecture = "x86_64"\n[cpu]\nbusy_share = 1\n'
            )
            fleet.spawn(f"d{number}", [*WAYSIDE, *map(str, words), "--profile", tmp_path / "roomy.toml"])
        wait_for(
            lambda: sum(one.heard_at is not None for one in map(fleet.client.device, ("d0", "d1", "d2"))) == 3
        )
        done = fleet.wayside(
            "job", "submit", "--task", "commute-delay", "--set", "privacy.epsilon=inf", "--wait"
        )
        assert done.returncode == 0, done.stderr

        def ask(device, **question):
            return fleet.wayside("predict", json.dumps(question), "--state", tmp_path / device)

        def promoted():
            answer = json.loads(ask("d0", trip=[[1, 0, 0], [1, 0, 1]]).stdout)
            return answer["model"]["version"] and answer

        calm, rush = wait_for(promoted)["output"]
        assert 2 < rush - calm < 8
        assert "name one of the people" in ask("d2", trip=[[1, 0, 0]]).stderr
        assert len(json.loads(ask("d2", person="p3", trip=[[1, 0, 0]]).stdout)["output"]) == 1
        refused = ask("d0", trip=[[1, 2]])
        assert refused.returncode == 2 and "rows of shape [3]" in refused.stderr


@pytest.mark.slow
def test_a_bundle_carries_the_plug_in_to_a_board(wheel, tmp_path):
    bundle = build_bundle(load_profile(), "{}.{}".format(*sys.version_info), tmp_path, additions=[str(wheel)])
    subprocess.run([sys.executable, bundle, tmp_path / "slot", "--no-compile"], check=True)
    code = "import sys; from edge_agent.tasks.catalog import find_task; "
    code += "print(find_task('commute-delay').headline, 'torch' in sys.modules)"
    assert subprocess.check_output([tmp_path / "slot/bin/python", "-c", code], cwd=tmp_path) == b"mae False\n"
