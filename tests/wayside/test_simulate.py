"""The command as a user runs it: real processes, and the embedded broker on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import wayside
from fleet_core.artifact.folder import load_artifact

COMMAND = str(Path(sys.executable).with_name("wayside"))
NAMES = ["<b>north</b>", "=1+1", 'a,"b"', "$x_$", "e", "f", "g", "h"]
STEPS = 1000


def run(*words, cwd):
    return subprocess.run([COMMAND, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=400)


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def readings(tmp_path_factory):
    rng = np.random.default_rng(0)
    wave = 50 + 15 * np.sin(np.arange(STEPS)[:, None] * 2 * np.pi / 96 + np.arange(8))
    table = pd.DataFrame((wave + rng.normal(0, 1, wave.shape)).round(2), columns=NAMES)
    table.iloc[850:860, 2] = np.nan
    table.insert(0, "time", pd.date_range("2025-03-03", periods=STEPS, freq="15min"))
    path = tmp_path_factory.mktemp("data") / "speed.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def finished(readings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "job.toml").write_text('rounds = 99\ndevices = 3\nbaselines = ["alone", "central"]\n')
    flags = ("--devices", 4, "--set", "rounds=10", "--predictions", "forecasts.csv", "--out", "run")
    result = run("simulate", "job.toml", "--task", "traffic", "--data", readings, *flags, cwd=folder)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return folder


def test_the_report_has_the_promised_fields_and_flags_override_the_job_file(finished):
    report = report_in(finished / "run")
    assert (report["task"], report["devices"], report["rounds"]) == ("traffic", 4, 10)
    assert report["baselines"].keys() >= {
        "last_value",
        "time_of_day_average",
        "each_device_alone",
        "all_data_in_one_place",
    }
    assert report["test"]["mae"] < 0.4 * report["baselines"]["last_value"]["mae"]
    assert (
        report["privacy"].items()
        >= {"mode": "accountable", "secure_sum": True, "unit": "device", "epsilon": None}.items()
    )
    assert 0 < report["bytes_up"] + report["bytes_down"] < report["bytes_float32"] / 7
    assert report["dropped_messages"] == {}


def test_the_forecasts_file_scores_as_the_report_says(finished, readings):
    rows, truth = pd.read_csv(finished / "forecasts.csv"), pd.read_csv(readings)
    assert list(rows) == ["sensor", "step", "horizon", "forecast"]
    assert list(rows.sensor.unique()) == [name.replace("=", "'=") for name in NAMES]
    assert (len(rows), rows.step.min(), rows.step.max()) == (8 * 12 * (200 - 11), 800, 999)
    actual = truth[NAMES].to_numpy()[rows.step, pd.factorize(rows.sensor)[0]]
    errors, test = (rows.forecast - actual).dropna(), report_in(finished / "run")["test"]
    assert (errors.abs().mean(), np.sqrt((errors**2).mean())) == pytest.approx(
        (test["mae"], test["rmse"]), rel=1e-4
    )


def is_trained(folder):
    artifact = load_artifact(folder)
    [head] = [span for span in artifact.manifest.spans if span.name.endswith("head.weight")]
    return artifact.weights[head.place].any()  # it starts at zero


def test_the_output_holds_the_trained_artifact(finished):
    assert is_trained(finished / "run" / "artifact")


@pytest.mark.parametrize("width", [1200, 390])
def test_the_page_shows_its_charts_in_a_browser_and_asks_for_nothing(finished, width):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, asked = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: asked.append(request.url.partition(":")[0]))
        page.goto((finished / "run" / "report.html").as_uri())
        drawn = page.eval_on_selector_all(
            "img", "all => all.filter(img => img.naturalWidth).map(img => img.alt)"
        )
        assert set(drawn) >= {
            "Forecast against actual",
            "Learning curve",
            "Error by horizon",
            "Error by device",
            "Bytes",
        }
        assert "<b>north</b>" in page.text_content("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [scheme for scheme in asked if scheme != "data"] == ["file"]


def test_with_two_devices_each_trains_alone_and_the_report_says_so(readings, tmp_path):
    simulation = wayside.load_simulation(overrides=["rounds=20", "devices=2", f"data.paths={readings}"])
    report = wayside.simulate(simulation, tmp_path)
    assert report.test["mae"] < 0.6 * report.baselines["last_value"]["mae"]
    assert not report.privacy.secure_sum
    assert report.bytes_up < 5000
    assert is_trained(tmp_path / "artifact")
    assert is_trained(tmp_path / "artifact-device-2")
    assert any("each trained alone" in note for note in report.notes)
    assert not psutil.Process().children()


def test_a_private_run_reports_the_epsilon_in_the_ledgers(readings, tmp_path):
    overrides = [
        "rounds=4",
        "devices=4",
        "privacy.mode=private",
        "privacy.epsilon=3",
        f"data.paths={readings}",
    ]
    report = wayside.simulate(wayside.load_simulation(overrides=overrides), tmp_path)
    assert 2.9 < report.privacy.epsilon <= 3
    assert report.test["mae"] < report.baselines["last_value"]["mae"]


def test_the_operator_sees_why_devices_declined(readings, tmp_path):
    overrides = ["rounds=2", "devices=3", "policy.lifetime_epsilon=1", f"data.paths={readings}"]
    report = wayside.simulate(wayside.load_simulation(overrides=overrides), tmp_path)
    assert len(report.declined) == 3
    assert "policy allows 1 in its lifetime" in (tmp_path / "report.html").read_text()


def earlier_run(folder):
    (folder / "run").mkdir()
    (folder / "run" / "report.json").write_text("earlier")
    return lambda: (
        {path.name: path.read_text() for path in (folder / "run").iterdir()} == {"report.json": "earlier"}
    )


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_a_run_leaves_no_process_and_the_earlier_output(readings, tmp_path, stop, status):
    is_whole = earlier_run(tmp_path)
    command = [COMMAND, "simulate", "--data", readings, "--set", "rounds=5000", "--out", "run"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job inherits it ignored
    ) as process:
        try:
            assert "Round 5" in process.stderr.readline()
            workers = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.killpg(process.pid, stop)
        assert process.wait(30) == status
        assert "Traceback" not in process.stderr.read()
    deadline = time.monotonic() + 10
    while (alive := [one for one in workers if running(one)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert workers
    assert not alive
    assert is_whole()


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def with_line(number, change):
    return lambda lines: [change(line) if place == number - 1 else line for place, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("damage", "flags", "words"),
    [
        (None, ["--data", "absent.csv"], ["absent.csv"]),
        (lambda lines: [], [], ["speed.csv", "empty"]),
        (with_line(7, lambda line: line + ",1,2"), [], ["speed.csv", "line 7"]),
        (with_line(9, lambda line: line.rpartition(",")[0] + ",fast"), [], ["speed.csv", "line 9", "fast"]),
        (lambda lines: lines[:20], [], ["speed.csv", "at least"]),
        (None, ["--devices", "9"], ["more devices (9) than sensors (8)"]),
        (None, ["--devices", "0"], ["devices", ">= 1"]),
        (None, ["--graph", "graph.csv"], ["graph.csv", "8"]),
        (None, ["--set", "round=3"], ["'round'", "'rounds'"]),
        (None, ["--set", "privacy.epsilon=lots"], ["privacy.epsilon", "lots"]),
        (None, ["--task", "trafic"], ["'trafic'", "traffic"]),
        (None, ["--predictions", "speed.csv"], ["speed.csv", "would be lost"]),
        (None, ["--out", "graph.csv"], ["graph.csv", "not a folder"]),
    ],
)
def test_bad_input_gets_one_message_and_the_earlier_output_stays(readings, tmp_path, damage, flags, words):
    is_whole = earlier_run(tmp_path)
    lines = (damage or list)(readings.read_text().splitlines())
    (tmp_path / "speed.csv").write_text("".join(line + "\n" for line in lines))
    (tmp_path / "graph.csv").write_text("1,0,0\n0,1,0\n0,0,1\n")
    result = run("simulate", "--data", "speed.csv", "--out", "run", *flags, cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr
    assert is_whole()


def test_data_takes_several_files_after_one_flag(readings, tmp_path):
    header, *rows = readings.read_text().splitlines()
    for name, part in (("a.csv", rows[:400]), ("b.csv", rows[400:])):
        (tmp_path / name).write_text("\n".join([header, *part]))
    result = run("simulate", "--data", "a.csv", "b.csv", "--set", "rounds=1", "--out", "run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert report_in(tmp_path / "run")["steps"] == STEPS


def test_the_demo_beats_its_baselines_and_is_labelled_as_simulated(tmp_path):
    assert run("demo", "--set", "rounds=15", cwd=tmp_path).returncode == 0
    report = report_in(tmp_path / "demo-run")
    assert report["test"]["mae"] < min(baseline["mae"] for baseline in report["baselines"].values())
    assert "Simulated data" in (tmp_path / "demo-run" / "report.html").read_text()


def test_los_angeles_is_forecast_well_in_an_eighth_of_the_bytes(real_data, tmp_path):
    files = ("--data", real_data / "los_loop/los_speed.csv.xz", "--graph", real_data / "los_loop/los_adj.csv")
    dates = ("--set", "data.start=2012-03-01", "--set", "data.step=5min")
    assert run("simulate", *files, *dates, "--devices", 8, "--out", "run", cwd=tmp_path).returncode == 0
    report = report_in(tmp_path / "run")
    assert report["test"]["mae"] <= 3.60
    assert (
        8 * (report["bytes_up"] + report["bytes_down"]) <= 8 * report["shared_weights"] * 8 * report["rounds"]
    )
    assert report["quarantined"] == []
