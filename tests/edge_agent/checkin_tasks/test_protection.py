import json

import numpy as np
import pandas as pd
import pytest
import typer
from scipy import stats
from typer.testing import CliRunner

from edge_agent.protection.protections import PROTECTIONS, secret_uniform, utility
from edge_agent.protection.risk import Decoys
from edge_agent.protection.verdict import assess, lightest
from fleet_core.errors import InputError
from fleet_core.roads.geometry import great_circle_m
from tests.townsfolk import write_places
from wayside.cli.protect import protect

BY_NAME = {one.name: one for one in PROTECTIONS}
HOME = np.array([[52.62, 13.61]])  # between the towns, where nobody else goes


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    path = tmp_path_factory.mktemp("public") / "places.csv"
    return path, write_places(path)


@pytest.fixture(scope="module")
def decoys(places):
    return Decoys(places[1], np.ones(len(places[1])), np.random.default_rng(0))


@pytest.mark.parametrize("start", [(0, 0), (70, 179.999), (-89.99, 5)])
def test_noise_is_planar_laplace_anywhere_on_earth(start):
    trace = start + np.arange(3000)[:, None] * 1e-9
    moved = BY_NAME["noise-1km"].apply(trace, np.zeros(3000, bool), np.random.default_rng(0).random)
    assert stats.kstest(great_circle_m(trace, moved), stats.gamma(2, scale=500).cdf).pvalue > 0.01
    assert (np.abs(moved) <= [90, 180]).all()


def test_repeated_visits_cannot_be_averaged_and_noise_is_never_repeated():
    first, second = (
        BY_NAME["noise-1km"].apply(HOME.repeat(9, 0), np.zeros(9, bool), secret_uniform) for _ in "12"
    )
    assert len(np.unique(first, axis=0)) == 1 and (first != second).all()


def test_cells_keep_nothing_of_the_position_within_them():
    trace = HOME + np.random.default_rng(0).uniform(0, 0.005, (500, 2))
    moved = BY_NAME["cells-1km"].apply(trace, np.zeros(500, bool), secret_uniform)
    assert len(np.unique(moved, axis=0)) <= 4 and great_circle_m(trace, moved).max() < 708


def test_utility_halves_at_a_kilometre_and_is_nothing_for_a_dropped_point():
    protected = np.array([[0, 0], [1000 / 111_195, 0], [np.nan, np.nan]])
    assert utility(np.zeros((3, 2)), protected) == pytest.approx(0.5, abs=1e-4)


def test_a_home_gives_its_owner_away_and_dropping_it_is_the_lightest_cure(places, decoys):
    past, outing = np.concatenate([HOME.repeat(20, 0), places[1][400:403]]), places[1][:12]
    rng = np.random.default_rng(0)
    assessed = assess(np.concatenate([HOME.repeat(3, 0), outing]), past, decoys, 500, rng)
    assert (assessed[0].protection.name, assessed[0].risk) == ("none", 1)
    assert lightest(assessed).protection.name == "drop" and lightest(assessed).utility == pytest.approx(0.8)
    assert lightest(assess(outing, past, decoys, 500, rng)).protection.name == "none"


def run(tmp_path, places, trace, *words):
    for name, points in (("trace", trace), ("past", HOME.repeat(5, 0))):
        rows = [
            f"ann,2024-03-{n + 1:02} 08:17:23,{lat},{lon},Clinic\n" for n, (lat, lon) in enumerate(points)
        ]
        (tmp_path / f"{name}.csv").write_text("user,time,lat,lon,category\n" + "".join(rows))
    app = typer.Typer()
    app.command()(protect)
    given = [tmp_path / "trace.csv", "--past", tmp_path / "past.csv", "--places", places[0], "--people", 500]
    return CliRunner().invoke(app, [*map(str, [*given, "--out", tmp_path / "out.csv", *words])])


def test_the_command_writes_positions_and_hours_only(tmp_path, places):
    done = run(tmp_path, places, np.concatenate([HOME, places[1][:6]]), "--json")
    assert json.loads(done.stdout)["chosen"] == "drop"
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["time", "lat", "lon"] and written.time[0] == "2024-03-02T08:00:00"
    assert written[["lat", "lon"]].to_numpy() == pytest.approx(places[1][:6], abs=1e-5)
    assert isinstance(run(tmp_path, places, HOME).exception, InputError)  # it overwrites nothing


def test_the_command_refuses_a_trace_that_nothing_useful_can_protect(tmp_path, places):
    done = run(tmp_path, places, HOME.repeat(4, 0), "--least-utility", 0.3)
    assert done.exit_code == 3 and "Refused" in done.stderr and not (tmp_path / "out.csv").exists()
