"""The search, with a formula in place of the simulation so that the best settings are known."""

import json
import math
import tomllib
from concurrent.futures import Future
from dataclasses import replace

import pytest

from fleet_core.errors import InputError
from wayside.simulation.settings import load_simulation
from wayside.tuning import page
from wayside.tuning.executors import Executor, open_executor
from wayside.tuning.jobs import job_digest, job_file
from wayside.tuning.runs import Figures, Run
from wayside.tuning.search import choose, front_of, search
from wayside.tuning.space import search_space

RATE = "training.learning_rate=0.0001..1"


class Formula:
    """Error is least at a learning rate of 0.1, and bytes grow with `keep`."""

    def __init__(self, slots=1, stop_after=math.inf):
        self.jobs, self.executor, self._stop_after = [], Executor(self._submit, slots), stop_after

    def _submit(self, text, with_test):
        assert not with_test
        if len(self.jobs) >= self._stop_after:
            raise KeyboardInterrupt
        self.jobs.append(job := tomllib.loads(text))
        rate, keep = (
            job.get("training", {}).get("learning_rate", 0.003),
            job.get("compression", {}).get("keep", 0.5),
        )
        future = Future()
        future.set_result(figures(1 + math.log10(rate / 0.1) ** 2, round(1e6 * keep)))
        return future


def figures(error, size, epsilon=None, federated=True):
    return Figures(error, size, epsilon, federated, 4, 100)


def tuned(given, out, varied, trials, formula=None):
    return search(
        given, search_space(given, varied), trials, out, (formula or Formula()).executor, lambda _: None
    )


def test_the_search_closes_in_on_the_best_rate(given, tmp_path):
    runs = tuned(given, tmp_path, [RATE], 60).runs
    late = sorted(abs(math.log10(run.changes["training.learning_rate"] / 0.1)) for run in runs[20:])
    assert late[len(late) // 2] < 0.6  # at random, the median is 1 decade off


@pytest.mark.parametrize("slots", [1, 3])
def test_an_interrupted_search_goes_on_without_repeating_a_run(given, tmp_path, slots):
    first, second = Formula(slots, stop_after=4), Formula(slots)
    with pytest.raises(KeyboardInterrupt):
        tuned(given, tmp_path, [RATE], 9, first)
    assert [run.number for run in tuned(given, tmp_path, [RATE], 9, second).runs] == list(range(1, 10))
    assert len(second.jobs) == 5
    assert not [job for job in second.jobs if job in first.jobs]


def test_other_data_start_another_search_but_moved_data_do_not(given, readings, tmp_path):
    name = job_digest(given.load())
    moved = readings.rename(tmp_path / "moved.csv")
    elsewhere = replace(given, flags={"data.paths": [str(moved)]})
    assert job_digest(elsewhere.load()) == name
    moved.write_text(moved.read_text()[:-30])
    assert job_digest(elsewhere.load()) != name


def test_a_small_space_is_used_up_and_settings_that_clash_do_not_stop_it(given, tmp_path):
    runs = tuned(given, tmp_path, ["training.least_steps=5,50", "training.most_steps=20,90"], 30).runs
    assert len(runs) == 5
    assert [run.changes for run in runs if run.failure] == [
        {"training.least_steps": "50", "training.most_steps": "20"}
    ]


def test_the_front_and_the_choice():
    points = [
        (2.0, 100, 8),
        (1.0, 90, None),
        (1.5, 80, 8),
        (1.51, 40, 4),
        (1.6, 10, 8),
        (1.7, 50, 4),
        (1.2, 1, 8, False),
    ]
    runs = [Run(number=number, figures=figures(*point)) for number, point in enumerate(points)]
    assert [run.number for run in front_of(runs[:-1])] == [1, 2, 3, 4]
    assert choose(runs).number == 3  # 1 has less noise than the job, and in 6 each device trained alone


def test_the_usual_space_never_loosens_a_jobs_privacy_and_keeps_what_was_set(given):
    space = search_space(replace(given, overrides=["privacy.mode=private", "rounds=5"]), [])
    assert [float(one) for one in space["privacy.epsilon"].choices] == [8, 4, 2]
    assert "rounds" not in space


def test_the_job_file_gives_back_the_chosen_settings_from_any_folder(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = replace(
        given, flags={"data.paths": ["speed.csv"]}, overrides=["privacy.epsilon=inf", "options.x=<b>"]
    )
    findings = tuned(given, tmp_path / "out", [RATE, "compression.keep=0.1..1"], 8)
    page.publish(given, findings, tmp_path / "out")
    monkeypatch.chdir("/")
    job = load_simulation(tmp_path / "out/tuned.toml")
    assert job.training.learning_rate == findings.chosen.changes["training.learning_rate"]
    assert (job.data.paths, job.options) == ((str(tmp_path / "speed.csv"),), {"x": "<b>"})
    assert job_file(job) in (tmp_path / "out/tuned.toml").read_text()
    html = (tmp_path / "out/tune.html").read_text()
    assert "<b>" not in html and "not covered by a job" in html
    assert json.loads((tmp_path / "out/tune.json").read_text())["chosen"] == findings.chosen.number


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rounds", "write KEY=LOW..HIGH"),
        ("round=1..5", "Did you mean 'rounds'"),
        ("rounds=9..5", "the lower first"),
        ("rounds=0..5", ">= 1"),
        ("compression.keep=0,1..0,5", "decimals with a point"),
        ("privacy.epsilon=1..inf", "two finite numbers"),
        ("trust.rule=mean,modal", "choose one of"),
        ("seed=1..5", "cannot be compared"),
    ],
)
def test_a_bad_range_is_refused_before_any_run(given, line, message):
    with pytest.raises(InputError, match=message):
        search_space(given, [line])


def test_a_damaged_run_is_named(given, tmp_path):
    tuned(given, tmp_path, [RATE], 1)
    [kept] = tmp_path.glob("runs/*/*.json")
    kept.write_text('{"format": 2}')
    with pytest.raises(InputError, match=kept.name):
        tuned(given, tmp_path, [RATE], 2)


@pytest.mark.parametrize("address", ["local", "auto", "ray://127.0.0.1:1", "127.0.0.1:99999"])
def test_a_ray_address_must_name_a_head_node(address):
    with pytest.raises(InputError, match="HOST:PORT"), open_executor(address):
        pass
