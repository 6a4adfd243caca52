import json

import pandas as pd
import pytest

from tests.commuters import Commuters, settings_with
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
