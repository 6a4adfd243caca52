import contextlib
import datetime as dt

import pytest

from coordinator.rounds.events import Declined, TrialClosed
from edge_agent.scheduler.envelope import Envelope
from edge_agent.scheduler.probes import Resources
from edge_agent.scheduler.system import SystemProbe
from tests.edge_agent.scheduler.rig import Rig, profile_with

NOON = dt.time(12)
HOT = Resources(temperature_c=79)
ROUNDS = "rounds=3"


@pytest.mark.parametrize(
    ("profile", "resources", "words"),
    [
        (profile_with(), HOT, "too hot"),
        (profile_with(), Resources(throttled=True), "throttled"),
        (profile_with(), Resources(cpu_share=0.9), "processor"),
        (profile_with(), Resources(memory_mib=150), "200 MiB"),
        (profile_with(quiet_hours=("11:00-13:00",)), Resources(), "quiet hours"),
        (profile_with("phone"), Resources(battery_share=0.9, charging=False), "not charging"),
        (profile_with("phone"), Resources(battery_share=0.2, charging=True), "below 50%"),
        (profile_with("phone"), Resources(metered=True), "metered"),
    ],
)
def test_a_device_past_a_limit_says_why_and_votes_while_the_others_train(profile, resources, words):
    rig = Rig(ROUNDS, profile=profile)
    rig.benches[0].resources = resources
    rig.run_until(lambda: rig.run.round == 1)
    assert words in rig.why_not()
    rig.finish()
    assert (rig.benches[0].steps, rig.contributors()) == (0, [3, 3, 3])
    assert len(rig.of(TrialClosed)[-1].skills) == 4


def test_heat_holds_training_back_until_the_board_has_cooled_well():
    envelope = Envelope(profile_with())  # pauses at 75, resumes at 68
    held = [bool(envelope.objection(Resources(temperature_c=t), NOON)) for t in (70, 75, 70, 68, 74)]
    assert held == [False, True, True, False, False]


def test_training_pauses_in_its_midst_and_then_takes_its_remaining_steps():
    rig = Rig("rounds=1")
    bench, scheduler, seen = rig.benches[0], rig.schedulers[0], []
    bench.step_s = 0.5

    def heat_up():
        if bench.steps == 4:
            bench.resources = HOT

    def cool_down():
        seen.append((scheduler.status().state, bench.steps))
        if scheduler.paused_s >= 10:
            bench.resources = Resources()

    bench.on_step, bench.on_sleep = heat_up, cool_down
    rig.finish()
    assert set(seen) in ({("paused", 4)}, {("paused", 5)})
    assert (bench.steps, rig.contributors()) == (12, [4])


def test_a_pause_that_lasts_hands_in_what_was_done_by_the_deadline():
    rig = Rig("rounds=1")
    bench = rig.benches[0]
    bench.step_s = 1
    bench.on_step = lambda: setattr(bench, "resources", HOT)
    rig.finish()
    assert (bench.steps, rig.contributors()) == (2, [4])
    assert bench.spent_s == pytest.approx(0.8 * 60, abs=0.01)


def test_a_vote_ends_a_pause_at_once():
    rig = Rig("rounds=1")
    bench = rig.benches[0]
    bench.step_s = 1
    bench.on_step = lambda: setattr(bench, "resources", HOT)
    bench.on_sleep = lambda: setattr(rig.devices["d00"].participants[1], "voting", True)
    rig.finish()
    assert 0 < rig.schedulers[0].paused_s < 1


def test_a_device_that_cannot_begin_steps_out_and_returns_by_itself():
    rig = Rig("rounds=4", "participation.trigger=always")
    bench, scheduler = rig.benches[0], rig.schedulers[0]
    rig.run.continuous = True
    rig.run_until(lambda: "d00" in rig.run.roster.ready)
    bench.resources, bench.spent_s = HOT, 5
    rig.run_until(lambda: rig.run.round == 1)
    assert "too hot" in rig.of(Declined)[0].reason
    assert (bench.steps, rig.contributors()) == (0, [3])
    bench.resources = Resources()
    rig.now += 30
    rig.run_until(lambda: rig.contributors()[-1] == 4 or rig.run.round > 20)
    assert rig.contributors()[-1] == 4
    assert scheduler.status().state == "idle"


def test_no_step_is_taken_while_a_forecast_runs():
    rig = Rig("rounds=1")
    bench, stack, naps = rig.benches[0], contextlib.ExitStack(), []

    def begin_forecast():
        if not naps:
            stack.enter_context(rig.schedulers[0].forecasting())

    def end_forecast():
        naps.append(bench.steps)
        if len(naps) == 5:
            stack.close()

    bench.on_step, bench.on_sleep = begin_forecast, end_forecast
    rig.finish()
    assert (naps, bench.steps) == ([2] * 5, 12)


def test_work_is_cut_to_what_fits_the_jobs_deadline():
    rig = Rig("rounds=1", "timing.gather_s=10")
    rig.benches[0].step_s = 1.5
    rig.finish()
    assert [bench.steps for bench in rig.benches] == [5, 12, 12, 12]  # 5 x 1.5 s fit in 80% of 10 s


def test_a_slow_device_is_given_as_long_as_most_need():
    rig = Rig(ROUNDS, "promotion.every=100")
    for bench, step_s in zip(rig.benches, (0.4, 0.1, 0.1, 0.1), strict=True):
        bench.step_s = step_s
    rig.finish()
    # After a first round that measures them, 1.1 x 1.2 s holds three of its steps.
    assert [bench.steps for bench in rig.benches] == [12 + 3 + 3, 36, 36, 36]
    assert rig.contributors() == [4, 4, 4]


def test_the_system_probe_reads_heat_and_throttling(tmp_path):
    def write(path, text):
        (tmp_path / "class" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "class" / path).write_text(f"{text}\n")

    assert SystemProbe(tmp_path)().temperature_c is None
    for zone, text in enumerate((47400, 61250, "asleep")):
        write(f"thermal/thermal_zone{zone}/temp", text)
    write("thermal/cooling_device0/type", "pwm-fan")
    write("thermal/cooling_device0/cur_state", 3)
    write("hwmon/hwmon1/name", "rpi_volt")
    write("hwmon/hwmon1/in0_lcrit_alarm", 0)
    resources = SystemProbe(tmp_path)()
    assert (resources.temperature_c, resources.throttled) == (61.25, False)
    assert resources.memory_mib > 10
    write("hwmon/hwmon1/in0_lcrit_alarm", 1)
    assert SystemProbe(tmp_path)().throttled
