import json

import pandas as pd
import pytest

from tests.commuters import STATED, Commuters, settings_with
from tests.live import WAYSIDE, LiveFleet, free_ports, wait_for
from wayside import load_simulation, simulate


def test_a_report_gives_estimates_in_the_files_units(tmp_path):
    truth = Commuters(18, 20)
    path = truth.write(tmp_path / "t.csv")
    settings = settings_with(
        f"data.paths={path}", "privacy.epsilon=inf", "data.test=none", "devices=6", "rounds=6"
    )
    simulate(settings, tmp_path / "run", predictions=tmp_path / "p.csv")
    details, best = json.loads((tmp_path / "run" / "report.json").read_text())["details"], truth.maximum()
    found = {name: one["estimate"] for name, one in details["coefficients"].items()}
    expected = dict(zip(("ASC_CAR", "ASC_BIKE", "B_TIME", "B_COST"), best, strict=True))
    assert found == pytest.approx(expected, abs=1e-3)
    assert details["central_coefficients"] == pytest.approx(expected, abs=1e-3)
    assert details["value_of_time"]["time"]["estimate"] == pytest.approx(6 * best[2] / best[3], rel=1e-3)
    assert details["log_likelihood"] == pytest.approx(truth.log_likelihoods(best).sum(), abs=0.01)
    assert "B_TIME (per 10)" in (tmp_path / "run" / "report.html").read_text()
    rows = pd.read_csv(tmp_path / "p.csv")
    assert (rows.filter(like="p_").idxmax(axis=1) == "p_" + rows.predicted).all()
    assert (rows.p_car == 0).sum() >= (~truth.offered[:, 1]).sum() > 0


@pytest.mark.slow
def test_a_live_fleet_shows_its_estimates_and_ranks_on_the_device(tmp_path):
    truth = Commuters(4, 60)
    table = pd.read_csv(truth.write(tmp_path / "all.csv"))
    described = [word for setting in STATED for word in ("--set", setting)]
    (tmp_path / "roomy.toml").write_text('name = "roomy"\narchitecture = "x86_64"\n[cpu]\nbusy_share = 1\n')
    with LiveFleet(tmp_path) as fleet:
        for name, people, port in zip(("d0", "d1", "d2"), ([0], [1], [2, 3]), free_ports(3), strict=True):
            table[table.id.isin(people)].to_csv(tmp_path / f"{name}.csv", index=False)
            words = ["agent", "run", "--state", fleet.enrol(name), "--task", "choice", *described]
            words += ["--data", tmp_path / f"{name}.csv", "--set", f"http.port={port}"]
            fleet.spawn(name, [*WAYSIDE, *map(str, words), "--profile", tmp_path / "roomy.toml"])
        wait_for(lambda: all(fleet.client.device(name).heard_at for name in ("d0", "d1", "d2")))
        done = fleet.wayside(
            "job", "submit", "--task", "choice", *described, "--set", "privacy.epsilon=inf", "--wait"
        )
        assert done.returncode == 0, done.stderr
        found = [one.estimate for one in fleet.client.job(1).estimates.values()]
        assert found == pytest.approx(truth.maximum(), abs=1e-3)
        assert f"{found[2]:.4f}" in fleet.wayside("job", "status", "1").stdout

        def ranked(device, **question):
            options = [{"alternative": "car", "time": 60, "cost": 3}, {"alternative": "bike", "time": 10}]
            asked = fleet.wayside(
                "predict", json.dumps({"options": options, **question}), "--state", tmp_path / device
            )
            return json.loads(asked.stdout)

        assert wait_for(lambda: (answer := ranked("d0"))["model"]["version"] and answer)["ranking"] == [1, 0]
        assert ranked("d2", person="3")["ranking"] == [1, 0]


def on_swissmetro(real_data, out, *overrides):
    path = real_data / "swissmetro" / "swissmetro.dat"
    return simulate(load_simulation(None, [f"data.paths={path}", *overrides], {"task": "choice"}), out)


@pytest.mark.slow
def test_biogemes_estimates_are_reproduced(real_data, tmp_path):
    details = on_swissmetro(real_data, tmp_path, "data.preset=biogeme", "privacy.epsilon=inf").details
    published = {"ASC_TRAIN": -0.701187, "ASC_CAR": -0.154633, "B_TIME": -1.277859, "B_COST": -1.083790}
    assert {name: one["estimate"] for name, one in details["coefficients"].items()} == pytest.approx(
        published, abs=1e-3
    )
    assert details["log_likelihood"] == pytest.approx(-5331.252, abs=0.005)


@pytest.mark.slow
def test_personal_models_beat_habit_under_default_privacy(real_data, tmp_path):
    report = on_swissmetro(real_data, tmp_path)
    assert report.baselines["own_most_frequent"]["accuracy"] == pytest.approx(0.722, abs=0.001)
    assert report.test["accuracy"] > 0.75
