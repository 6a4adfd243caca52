import numpy as np
import pytest

from coordinator.rounds.run import JobRun
from edge_agent.daemon import heartbeat
from edge_agent.privacy.policy import Policy
from fleet_core.protocol import messages as m
from tests.edge_agent.daemon.roads import DAY, Street, Unit, artifact, job_with, readings, speed


@pytest.fixture
def street(tmp_path):
    street = Street(tmp_path, job_with()).finish()
    street.wait(3)
    assert street.run.versions.served_number
    return street


def alone(street, **more):
    street.units["d00"].cut_power()
    return Unit(street.folder / "d00", **more)


def test_a_device_with_too_few_readings_says_so_once_and_joins_when_it_has_them(tmp_path):
    street = Street(tmp_path, job_with(), steps=(20, DAY, DAY))
    street.wait(60)
    unit = street.units["d00"]
    assert "waiting for readings" in street.coordinator.machine.statuses["d00"].why_not[1]
    assert len([event for event in street.events if type(event).__name__ == "Declined"]) == 1
    assert (street.run.round, unit.bulletin().model) == (0, None)
    assert unit.bulletin().sensors[0].forecast == [speed("n1", 19)] * 12
    unit.push(readings(20, DAY))
    street.finish()
    assert not street.run.declined


def test_a_restart_serves_the_same_forecast_with_no_uplink(street):
    before = street.units["d00"].bulletin()
    personal = street.units["d00"].device.participants[1].learner.with_personal(np.zeros(0, np.float32))
    unit = alone(street)
    assert before.model.version == street.run.versions.served_number
    assert unit.bulletin() == before
    assert personal.any()
    assert np.array_equal(
        unit.device.participants[1].learner.with_personal(np.zeros(0, np.float32)), personal
    )
    assert unit.adapter.adaptations == 0


def test_a_restart_downloads_nothing(street):
    street.log.clear()
    street.boot(0)
    street.wait(5)
    assert "d00" in street.run.holdings
    snapshot = artifact().manifest.shared  # a byte for each weight, of the newest version
    assert sum(len(frame) for _, to, frame in street.log if to == "d00") < snapshot + 2000


def test_with_no_uplink_it_goes_on_adapting_and_beats_the_last_value(street):
    unit = alone(street)
    for step in range(2 * DAY, 3 * DAY, 6):
        unit.push(readings(step, step + 6))
        unit.keep_house()
        unit.keep_house()
        unit.bulletin()
    scores = unit.forecaster.scores
    assert unit.adapter.adaptations == 4
    assert scores.mae < 0.85 * scores.last_value_mae
    assert 0.75 < scores.coverage <= 1


def test_a_new_sensor_is_forecast_at_once_and_past_the_models_room_gets_the_last_value(street):
    unit = alone(street)
    unit.push(readings(2 * DAY - 1, 2 * DAY, [f"a{number}" for number in range(70)]))
    sensors = unit.bulletin().sensors
    assert [one.sensor for one in sensors[:3]] == ["n1", "n2", "a0"]
    assert (sensors[0].source, sensors[-1].source) == ("model", "last value")
    assert sensors[-1].forecast == [speed("a69", 2 * DAY - 1)] * 12


def test_a_damaged_model_is_passed_over_and_fetched_again(street):
    path = street.folder / "d00/jobs/1.weights"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    unit = street.boot(0)
    assert unit.bulletin().model is None
    street.wait(5)
    assert unit.bulletin().model.version == street.run.versions.served_number


@pytest.mark.parametrize("change", [{"key": bytes(32)}, {"policy": Policy(tasks=("choice",))}])
def test_stored_jobs_of_another_fleet_or_against_the_policy_are_not_loaded(street, change):
    assert not alone(street, **change).device.participants


def test_the_old_model_serves_until_a_new_job_promotes_one_and_is_then_removed(street):
    unit, serving = street.units["d00"], []
    street.run = JobRun(2, job_with(), artifact(), street.events.append)
    street.coordinator.machine.start(street.run)
    street.run_until(lambda: serving.append(unit.forecaster.model.origin) or street.run.finished)
    street.wait(5)
    assert all(origin.version for origin in serving)
    assert unit.bulletin().model.job == 2
    assert sorted(path.name for path in (unit.folder / "jobs").iterdir()) == ["2.job", "2.weights"]


def test_a_rollback_reaches_the_forecasts(street):
    street.coordinator.machine.post(street.run.roll_back(0, artifact().weights[: artifact().manifest.shared]))
    street.wait(3)
    assert street.units["d00"].bulletin().model.version == 0


def beats(status_at, hours):
    heart = heartbeat.Heartbeat()
    return [now for now in range(hours * 3600) if heart.due(status_at(now), now)]


def test_the_heartbeat_is_quarter_hourly_and_follows_a_change_at_once():
    def status_at(now):
        return m.Status("idle", "pi4", {1: "too hot"} if now >= 2000 else {}, cpu_share=now % 7 / 10)

    assert beats(status_at, 1) == [0, 900, 1800, 2000, 2900]


def test_a_flapping_limit_sends_a_few_heartbeats_an_hour():
    assert len(beats(lambda now: m.Status("paused" if now % 2 else "idle", "pi4", {}), 24)) < 24 * 7 + 13
