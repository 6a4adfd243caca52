"""Whole processes: the example as its page runs it, and the commands against Mosquitto and a coordinator."""

import json
import re
import runpy
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from edge_agent.vertical.progress import Stored, progress_file
from fleet_core.artifact.folder import load_artifact
from fleet_core.vertical.plan import Plan
from tests.live import WAYSIDE, LiveFleet, wait_for
from tests.vertical.rig import EXAMPLE, train
from wayside.operating.vertical import vertical_task
from wayside.simulation.settings import load_simulation


def test_the_split_table_example_learns_what_neither_company_could_alone():
    said = subprocess.run(
        [sys.executable, EXAMPLE / "run.py"], capture_output=True, text=True, check=True
    ).stdout
    assert "Common people: 1600. Epsilon: 8.0." in said
    # Either company's columns hold under half of the variance, which allows 1/2 + asin(0.7) / pi = 75%.
    assert float(re.search(r"Accuracy on simulated people: (\S+)", said)[1]) > 0.8


def steps_taken(state):
    path = progress_file(state, 1)
    return max(msgspec.msgpack.decode(path.read_bytes(), type=Stored).states) if path.exists() else 0


def finish(fleet, processes):
    for name, process in processes.items():
        assert process.wait(600) == 0, fleet.log(name)


@pytest.mark.slow
def test_parties_and_a_coordinator_killed_in_mid_step_end_with_the_undisturbed_model(tmp_path):
    tables = runpy.run_path(str(EXAMPLE / "run.py"))["write_tables"](tmp_path, 400, np.random.default_rng(0))
    tables["half"] = [tmp_path / "half.csv"]  # the first middle has these, and leaves the rest to the second
    tables["half"][0].write_text("\n".join(tables["city"][0].read_text().splitlines()[:201]))
    files = {"ab": "half", "bc": "city", "a": "buses", "b": "tolls", "c": "buses"}
    overrides = ['data.pairs=[["ab","a","b"],["bc","b","c"]]', "data.cloud=cloud", "data.encoders=shared"]
    overrides += ["privacy.epsilon=inf", "rounds=3", "training.batch_size=8"]

    with LiveFleet(tmp_path) as fleet:
        states = {name: fleet.enrol(name) for name in (*files, "cloud")}
        sets = [word for one in overrides for word in ("--set", one)]
        submitted = fleet.wayside(
            "vertical", "submit", EXAMPLE / "job.toml", "--out", tmp_path / "plan", *sets
        )
        assert submitted.returncode == 0, submitted.stderr

        def start(name):
            words = [
                "vertical",
                "train",
                tmp_path / "plan",
                "--state",
                states[name],
                "--task",
                EXAMPLE / "task.py",
            ]
            own = ["--data", *tables[files[name]], "--out", tmp_path / "out" / name] if name in files else []
            return fleet.spawn(name, [*WAYSIDE, *words, *own])

        processes, reached = {name: start(name) for name in states}, 0
        for victim in ("b", "ab", "cloud", "coordinator"):
            wait_for(lambda least=reached + 3: steps_taken(states["a"]) >= least, "more steps", 400)
            if victim == "coordinator":
                fleet.kill_coordinator()
                reached = steps_taken(states["a"])
                fleet.start_coordinator()
            else:
                fleet.kill(processes[victim])
                reached = steps_taken(states["a"])
                processes[victim] = start(victim)
        finish(fleet, processes)

    plan, simulation = Plan.load(tmp_path / "plan"), load_simulation(EXAMPLE / "job.toml", overrides)
    task, held = vertical_task(simulation), {}
    for name, table in files.items():
        settings = msgspec.structs.replace(simulation.data, paths=tuple(map(str, tables[table])))
        held[name] = (task.labels if len(name) == 2 else task.records)(settings, plan)
    undisturbed = train(plan, held, tmp_path / "undisturbed")
    assert reached < undisturbed["a"].state.steps == 3 * 25
    assert fleet.log("a").count("training from step") >= 5
    for name in files:
        assert steps_taken(states[name]) == 3 * 25
        assert (
            load_artifact(tmp_path / "out" / name / "artifact").weights == undisturbed[name].state.weights
        ).all()


@pytest.mark.slow
def test_a_pair_trains_a_private_matcher_and_serves_routes(town, tmp_path):
    (roads, folder), job, plan = town, tmp_path / "job.toml", tmp_path / "plan"
    job.write_text('task = "map-matching"\nrounds = 2\n[data]\npairs = [["middle", "A", "B"]]\n')
    data = {"middle": folder / "routes.csv", "A": folder / "A", "B": folder / "B"}
    with LiveFleet(tmp_path) as fleet:
        states = {name: fleet.enrol(name) for name in data}
        submitted = fleet.wayside("vertical", "submit", job, "--out", plan)
        assert submitted.returncode == 0, submitted.stderr

        def start(verb, name, *words):
            return fleet.spawn(
                name, [*WAYSIDE, "vertical", verb, plan, "--state", states[name], "--graph", roads, *words]
            )

        finish(
            fleet,
            {
                name: start("train", name, "--data", data[name], "--out", tmp_path / f"{name}-out")
                for name in data
            },
        )
        assert "at epsilon 8.00 for each person" in fleet.log("A")
        operators = {name: start("serve", name, "--data", data[name]) for name in "AB"}
        finish(fleet, operators | {"middle": start("serve", "middle", "--out", tmp_path / "routes.geojson")})
    features = json.loads((tmp_path / "routes.geojson").read_text())["features"]
    assert (
        sum(one["properties"]["operators"] == ["A", "B"] and bool(one["geometry"]) for one in features) == 6
    )
    assert (tmp_path / "A-out/matcher/decoder").is_dir()
