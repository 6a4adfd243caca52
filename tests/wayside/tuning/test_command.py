"""`wayside tune` as a user runs it, with real simulations."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.ray_cluster import ray_cluster
from wayside import InputError, load_simulation, simulate

COMMAND = str(Path(sys.executable).with_name("wayside"))
SLUGGISH = ("--model", "traffic-linear", "--set", "rounds=3", "--set", "training.learning_rate=0.00001")
QUICK = (*SLUGGISH, "--vary", "training.learning_rate=0.002..0.01")


def wayside(*words, cwd, cluster=None):
    command = [*(cluster.enter if cluster else ()), COMMAND, *map(str, words)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done


def trials_in(folder):
    return json.loads((folder / "tune.json").read_text())["trials"]


def test_the_chosen_job_file_reproduces_its_trial(readings, tmp_path):
    done = wayside("tune", "--data", readings.name, *QUICK, "--trials", 2, "--out", "out", cwd=tmp_path)
    assert "not covered by a job's epsilon" in done.stderr
    first, second = (trial["figures"] for trial in trials_in(tmp_path / "out"))
    assert second["validation"] < first["validation"]
    assert first["test"] is second["test"] is None
    wayside("simulate", "tuned.toml", "--out", "run", cwd=tmp_path / "out")
    report = json.loads((tmp_path / "out/run/report.json").read_text())
    assert report["validation"] == pytest.approx(second["validation"])


@pytest.mark.slow
def test_a_task_on_peoples_records_is_tuned_within_its_budget(tmp_path):
    example = Path(__file__).parents[3] / "examples/commute-delay"
    (tmp_path / "trips.csv").write_bytes(subprocess.check_output([sys.executable, example / "make_trips.py"]))
    task = ("--task", example / "commute_delay/task.py", "--data", "trips.csv", "--devices", 6)
    wayside("tune", *task, "--set", "rounds=3", "--trials", 3, "--out", "out", cwd=tmp_path)
    budgets = [trial["figures"]["epsilon"] for trial in trials_in(tmp_path / "out")]
    assert len(budgets) == 3 and max(budgets) == 8


@pytest.mark.slow
def test_baselines_and_ablations_run_and_reach_the_table(readings, tmp_path):
    table = pd.read_csv(readings)
    table.join((table.iloc[:, 1:] + 3).add_suffix("2")).to_csv(readings, index=False)
    rows = "no-personalization,fedavg-gru-noise,clustered,local-lstm"
    quick = ("--set", "rounds=2", "--set", "training.least_steps=3", "--seeds", 1, "--only", rows)
    done = wayside("tune", "--compare", "--data", readings, *quick, "--out", "out", cwd=tmp_path)
    assert "| 15 min | 45 min | 90 min | 180 min |" in done.stdout
    found = json.loads((tmp_path / "out/comparison.json").read_text())["rows"]
    runs = {one["row"]["name"]: one["seeds"]["0"] for one in found}
    assert runs.pop("fedavg-gru-noise")["epsilon"] == 8  # noise decides whether its model is promoted
    federated = {name: run["federated"] for name, run in runs.items()}
    assert federated == {"no-personalization": True, "clustered": True, "local-lstm": False}


@pytest.mark.slow
def test_trials_on_a_ray_cluster_give_what_this_machine_does(readings, tmp_path):
    flags = ("--data", readings, *QUICK, "--trials", 3)
    with ray_cluster(tmp_path) as cluster:
        wayside("tune", *flags, "--ray", cluster.address, "--out", "there", cwd=tmp_path, cluster=cluster)
    wayside("tune", *flags, "--out", "here", cwd=tmp_path)
    there, here = (
        {str(trial["changes"]): trial["figures"]["validation"] for trial in trials_in(tmp_path / name)}
        for name in ("there", "here")
    )
    assert len(there) == 3 and there == pytest.approx(here)


def test_a_stream_is_refused_before_ray_is_looked_for(readings, tmp_path):
    streamed = load_simulation(None, ["stream.enabled=true"], {"data.paths": [str(readings)]})
    with pytest.raises(InputError, match="one machine only"):
        simulate(streamed, tmp_path / "out", ray="127.0.0.1:1")


@pytest.mark.slow
def test_a_simulation_on_a_ray_cluster_gives_what_this_machine_does(readings, tmp_path):
    flags = ("--data", readings, "--model", "traffic-linear", "--set", "rounds=3")
    with ray_cluster(tmp_path) as cluster:
        wayside("simulate", *flags, "--ray", cluster.address, "--out", "there", cwd=tmp_path, cluster=cluster)
        nodes = cluster.stop()
    assert len(nodes) == len(set(nodes)) == 2  # one actor on each
    wayside("simulate", *flags, "--out", "here", cwd=tmp_path)
    there, here = (json.loads((tmp_path / name / "report.json").read_text()) for name in ("there", "here"))
    assert (there["transport"], there["rounds"]) == ("pipes", 3) and there["bytes_up"] > 0
    assert there["test"] == pytest.approx(here["test"])
    assert there["validation"] == pytest.approx(here["validation"])
