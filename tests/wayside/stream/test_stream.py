import json
from dataclasses import replace

import numpy as np
import pytest

from edge_agent.intake.series import Series
from firmware_profiles import load_profile
from fleet_core.errors import InputError
from model_export.catalog import build_artifact
from wayside.simulation.run import simulate
from wayside.simulation.settings import load_simulation
from wayside.simulation.stream.replay import Replay
from wayside.simulation.stream.run import settle_stream, summarize

DAY = 96
QUICK = (
    "stream.enabled=true",
    "devices=4",
    "rounds=10",
    "training.personal_steps=8",
    "promotion.examples=256",
)


def roads(days=8):
    steps = np.arange(days * DAY)
    rush = 30 * np.sin(2 * np.pi * steps / DAY)[:, None]
    values = (80 + rush + np.random.default_rng(0).normal(0, 2, (len(steps), 8))).astype(np.float32)
    times = np.datetime64("2026-03-02T00:00:00") + steps * np.timedelta64(900, "s")
    return Series(tuple("abcdefgh"), values, times, 900, quantity="speed")


def replay_of(*settings):
    series = roads()
    simulation = settle_stream(load_simulation(None, [*QUICK, *settings]), series)
    artifact = build_artifact("default", task="traffic", seed=0, sensors=64)
    profiles = [load_profile(name) for name in simulation.stream.profiles]
    return Replay(simulation, artifact, series, None, np.split(np.arange(8), 4), profiles)


def test_simulate_streams_over_mixed_boards_and_labels_them_emulated(tmp_path):
    series = roads()
    rows = [
        f"{time},{','.join(map(str, row))}" for time, row in zip(series.times, series.values, strict=True)
    ]
    (tmp_path / "speeds.csv").write_text("\n".join(["timestamp,a,b,c,d,e,f,g,h", *rows]))
    flags = {"data.paths": [str(tmp_path / "speeds.csv")], "participation.new_data_s": 86_400}
    simulate(load_simulation(None, QUICK, flags), tmp_path / "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    stream = report["stream"]
    assert report["test"]["mae"] < 0.5 * report["baselines"]["last_value"]["mae"]
    assert (stream["trigger"], stream["first_step"]) == ("events", int(0.6 * 8 * DAY))
    assert [board["profile"] for board in stream["boards"]] == ["pi4", "rsu-x86", "pi5", "rsu-arm"]
    assert 0 < stream["participation"] < 0.3
    assert report["bytes_up"] == sum(board["bytes_up"] for board in stream["boards"])
    assert "Emulated hardware" in (tmp_path / "out/report.html").read_text()


def test_no_forecast_or_update_knows_a_reading_before_it_has_arrived():
    replay = replay_of("participation.trigger=always", "participation.period_s=14400")
    now = 6 * DAY
    replay.play(now)
    unit = next(iter(replay.units.values()))
    assert now - DAY < len(unit.participant.learner.data.data.series.values) < now
    replay.play(7 * DAY)
    origins = np.arange(now - 20, now + 20)
    before = unit.forecast(origins)
    values = unit.district.series.values.copy()
    values[now:] *= 0.5
    unit.district = replace(unit.district, series=replace(unit.district.series, values=values))
    same = np.isclose(unit.forecast(origins), before).all(axis=(1, 2))
    assert same.tolist() == (origins <= now).tolist()


def test_a_phone_trains_at_night_and_a_pi_in_a_heat_wave_rests_by_day():
    always = ("participation.trigger=always", "participation.period_s=14400", "rounds=2")
    replay = replay_of(*always, "stream.profiles=rsu-x86,rsu-x86,rsu-x86,pi4", "stream.air_c=52")
    replay.play(6 * DAY)
    cool, *_, hot = summarize(replay).boards
    assert 0.2 < hot.held_back["too hot; training resumes at 68 C"] < 0.9
    assert hot.updates < cool.updates
    replay = replay_of(*always, "stream.profiles=pi4,pi4,pi4,phone")
    replay.play(replay.first_step + DAY)
    assert summarize(replay).boards[-1].held_back["not charging"] == pytest.approx(16 / 24, abs=0.02)


def test_one_very_slow_board_does_not_set_the_pace():
    replay = replay_of("stream.profiles=pi4", "stream.host_speed=40")
    *_, slow = replay.units.values()
    slow.board.slowdown *= 30
    replay.play(8 * DAY, lambda: replay.run.round >= 10)
    assert summarize(replay).boards[-1].updates < 5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["stream.profiles=pi9"], "unknown profile"),
        (["devices=2"], "at least 3 devices"),
        (["stream.history=0.01"], "Raise stream.history"),
        (["participation.period_s=60"], "900 or more"),
        (["baselines=alone"], "fixed data set"),
        (["stream.enabled=false", "participation.trigger=events"], "stream.enabled=true"),
    ],
)
def test_what_cannot_be_streamed_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        settle_stream(load_simulation(None, [*QUICK, *settings]), roads())
