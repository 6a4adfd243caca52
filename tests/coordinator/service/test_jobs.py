import dataclasses

import msgspec
import numpy as np
import pytest

from coordinator.api.client import submission
from coordinator.api.requests import Alarm, Placement, Plan
from edge_agent.privacy.policy import Policy
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol import messages as m
from tests.federation import job_with, line_artifact, overhear
from tests.rig import Rig


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path / "fleet")
    for number in range(7):
        side = "north" if number < 4 else "south"
        rig.join(f"d{number}", tags=(side,), district=side.title())
    return rig


def test_jobs_run_side_by_side_on_the_devices_that_have_their_tags(rig):
    north = rig.submit("rounds=3", name="n", tags=("north",))
    south = rig.submit("rounds=3", name="s", tags=("south",))
    both = rig.submit("rounds=3", name="b", tags=("north", "south"))
    rig.reach_round(north, 1)
    assert rig.job(south).job.round == 1
    assert [[one.contributors for one in rig.finish(job).rounds] for job in (north, south, both)] == [
        [4] * 3,
        [3] * 3,
        [7] * 3,
    ]
    assert set(rig.devices["d0"].participants) == {north, both}


def test_a_device_joins_when_it_is_given_the_tag(rig):
    job_id = rig.submit(tags=("north",))
    rig.reach_round(job_id, 2)
    assert rig.device("d5").why_not == "not tagged north"
    rig.service.place("d5", Placement(tags=("north",)))
    assert rig.finish(job_id).rounds[-1].contributors == 5


def test_the_first_round_waits_for_no_absent_device(rig):
    del rig.endpoints["d0"], rig.endpoints["d1"]
    job_id = rig.submit()
    rig.reach_round(job_id, 1)
    assert rig.now < 1 and rig.job(job_id).rounds[0].contributors == 5


def test_a_small_turnout_moves_the_model_less(tmp_path):
    def first_step(devices):
        rig = Rig(tmp_path / str(devices), devices)
        for device in list(rig.devices.values())[3:]:
            device.joined = lambda one, keep=device.joined: (setattr(one, "gate", lambda: False), keep(one))
        job_id = rig.submit()
        rig.reach_round(job_id, 1)
        return np.linalg.norm(rig.run(job_id).versions.weights)

    assert first_step(24) / first_step(3) == pytest.approx((3 / 12) ** 0.5, rel=0.1)


def test_a_continuous_job_runs_until_stopped_and_its_store_stays_bounded(tmp_path):
    rig = Rig(tmp_path, 3, "keep.rounds=10", "keep.models=2", "keep.audit_entries=5")
    job_id = rig.submit("rounds=4", "promotion.every=1", "promotion.tolerance=0.04", continuous=True)
    rig.reach_round(job_id, 40)
    rig.service.stop(job_id)
    rig.service.tidy()
    rig.settle(100)
    detail = rig.job(job_id)
    assert (detail.job.state, detail.job.round, detail.job.rounds) == ("stopped", 40, None)
    assert [one.round for one in detail.rounds] == list(range(31, 41))
    assert len(detail.trials) == 10 and len(detail.models) == 3 and detail.models[-1].in_service
    assert rig.service.store.value("SELECT count(*) FROM audit") == 5
    assert all(device.participants[job_id].finished for device in rig.devices.values())


def test_an_idle_coordinator_sends_nothing(rig):
    rig.finish(rig.submit("rounds=1"))
    rig.settle(10)
    rig.log.clear()
    for _ in range(31 * 24):
        rig.now += 3600
        rig.turn()
    assert not rig.log


def test_an_ended_job_serves_its_model_to_a_device_that_restarts(rig):
    job_id = rig.submit("rounds=2")
    rig.finish(job_id)
    model = rig.run(job_id).versions.served
    rig.restart()
    device = rig.boot("d3")
    rig.settle()
    assert device.participants[job_id].served.number == 2
    assert np.allclose(
        device.participants[job_id].served.weights[: model.size], model, atol=0.01 * model.max()
    )


def test_only_the_newest_ended_job_is_offered_until_it_is_rolled_back(rig):
    old = rig.submit("rounds=1")
    rig.finish(old)
    new = rig.submit("rounds=1")
    rig.finish(new)
    device = rig.boot("d0")
    rig.settle()
    assert set(device.participants) == set(rig.service.jobs.fleet.runs) == {new}
    with pytest.raises(InputError, match="out of service"):
        rig.service.roll_back(old, None)
    rig.service.roll_back(new, None)
    rig.settle()
    assert {job: one.served.number for job, one in device.participants.items()} == {old: 1, new: 0}


def test_a_rollback_reaches_the_devices_and_outlasts_a_restart(rig):
    job_id = rig.submit("rounds=6", "promotion.every=2")
    rig.run_until(lambda: rig.job(job_id).job.served == 2)
    second = rig.run(job_id).versions.served
    rig.finish(job_id)
    for expected in (4, 2):
        rig.service.roll_back(job_id, None)
        rig.settle()
        assert rig.serving(job_id) == {expected}
    rig.restart()
    assert np.array_equal(rig.run(job_id).versions.served, second)
    with pytest.raises(InputError, match="no promoted version 3"):
        rig.service.roll_back(job_id, 3)
    rig.service.roll_back(job_id, 6)
    rig.service.roll_back(job_id, None)
    assert rig.job(job_id).job.served == 2  # 4 was rolled back from, too


@pytest.mark.parametrize("turns", range(0, 10, 2))
def test_nothing_trained_before_a_rollback_comes_back_into_service(rig, turns):
    job_id = rig.submit("promotion.every=1")
    rig.reach_round(job_id, 6)
    for _ in range(turns):
        rig.turn()
    run, far = rig.run(job_id), np.linalg.norm(rig.run(job_id).versions.weights)
    rig.service.roll_back(job_id, 0)
    fresh = run.versions.number
    rig.run_until(lambda: run.versions.served_number)
    assert run.versions.served_number >= fresh
    assert np.linalg.norm(run.versions.served) < far / 3


def test_an_alert_reaches_the_chosen_district_only(rig):
    job_id = rig.submit(continuous=True)
    rig.reach_round(job_id, 1)
    heard = {name: overhear(rig, name) for name in rig.devices}
    assert rig.service.jobs.alert(job_id, Alarm(reason="A10 closed", districts=("South",))) == 3
    rig.turn()
    alert = (COORDINATOR, m.Alert(job_id, "A10 closed"))
    assert [name for name in heard if alert in heard[name]] == ["d4", "d5", "d6"]


def changed(**fields):
    return lambda one: msgspec.structs.replace(one, **fields)


def planned(*overrides, name="other", **fields):
    return changed(plan=Plan(name=name, job=job_with(*overrides), **fields))


def without_clipping(_):
    graphs = {name: graph for name, graph in line_artifact().graphs.items() if name != "clipped"}
    plan = Plan(name="other", job=job_with("privacy.unit=subject"))
    return submission(plan, dataclasses.replace(line_artifact(), graphs=graphs))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (planned(tags=("nroth",)), "Did you mean 'north'"),
        (planned(name="line"), "already running"),
        (changed(bundle=b"not an artifact"), "artifact refused"),
        (changed(weights=b"\0" * 7), "64 finite shared weights"),
        (changed(weights=np.full(64, np.nan, "<f4").tobytes()), "finite"),
        (without_clipping, "--per-example"),
    ],
)
def test_a_bad_job_is_refused_before_anything_changes(rig, spoil, words):
    rig.submit()
    changes = rig.service.store.value("SELECT total_changes()")
    with pytest.raises(InputError, match=words):
        rig.service.jobs.submit(spoil(submission(Plan(name="other", job=job_with()), line_artifact())))
    assert rig.service.store.value("SELECT total_changes()") == changes
    assert list(rig.service.jobs.fleet.runs) == [1]


def test_each_device_says_why_it_is_not_taking_part(rig):
    rig.token("boxed")
    rig.join("strict", Policy(tasks=("choice",)))
    rig.settle()
    assert rig.device("d0").why_not == "no job is running"
    job_id = rig.submit(continuous=True)
    rig.reach_round(job_id, 1)
    rig.devices["d1"].participants[job_id].gate = lambda: False
    rig.service.jobs.fleet.statuses["d1"] = m.Status(
        "paused", "pi-4", {job_id: "too hot"}, temperature_c=83.0
    )
    del rig.endpoints["d2"]
    rig.service.revoke("d3")
    rig.run_until(lambda: rig.now > 1)
    rig.reach_round(job_id, rig.job(job_id).job.round + 2)
    assert rig.device("d1").resources.temperature_c == 83
    rig.run(job_id).referee.quarantined["d4"] = "its sums fail"
    rig.service.door.traffic["d2"].heard_at -= 3 * 3600
    said = {name: (rig.device(name).state, rig.device(name).why_not) for name in rig.service.registry.devices}
    assert said["d0"][1] is None
    assert said["d1"] == ("paused", "gate shut: too hot")
    assert said["d2"] == ("offline", "offline: last heard 3 h ago")
    assert said["d3"] == ("revoked", "revoked by the operator")
    assert said["d4"] == ("quarantined", "quarantined: its sums fail")
    assert said["boxed"] == ("invited", "not enrolled: its token has not been used")
    assert said["strict"][1].startswith("declined: ") and "policy" in said["strict"][1]


def test_a_job_with_too_few_devices_waits_and_says_so(tmp_path):
    rig = Rig(tmp_path, 2)
    job_id = rig.submit("rounds=1")
    rig.settle(100)
    assert rig.job(job_id).job.waiting == rig.device("d00").why_not
    assert rig.device("d00").why_not == "too few devices: 2 in the job, and a cohort needs 3"
    rig.join("third")
    assert rig.finish(job_id).job.served == 1


@pytest.mark.parametrize(
    ("districts", "across", "covers"),
    [
        ("AAAABBBCCCDEF", "districts", "3 districts, with 10 of 13 voters"),
        ("ABCDEFGHIJKL", "groups", "3 voting groups, not districts"),
    ],
)
def test_the_spread_says_what_it_covers(tmp_path, districts, across, covers):
    rig = Rig(tmp_path)
    for number, district in enumerate(districts):
        rig.join(f"d{number}", district=district)
    trial = rig.finish(rig.submit("rounds=2")).job.latest_trial
    assert trial.spread.across == across and trial.spread.covers.startswith(covers)
    assert min(group.devices for group in trial.groups) >= 3
    assert 0 < trial.spread.worst <= trial.spread.best < 1


def test_a_job_tells_the_epsilon_that_it_has_spent_even_once_replaced(tmp_path):
    rig = Rig(tmp_path, 3)
    job_id = rig.submit("rounds=4", "privacy.epsilon=2")
    assert rig.job(job_id).job.privacy.epsilon_spent == 0
    rig.reach_round(job_id, 1)
    assert 0 < rig.job(job_id).job.privacy.epsilon_spent < 1.9
    privacy = rig.run(job_id).job.privacy
    spent = rig.finish(job_id).job.privacy.epsilon_spent
    assert spent == pytest.approx(rig.devices["d00"].ledger.job_epsilon(job_id, privacy))
    assert rig.finish(rig.submit("rounds=2")).job.privacy.epsilon_spent is None
    assert job_id not in rig.service.jobs.fleet.runs
    assert rig.job(job_id).job.privacy.epsilon_spent == spent


def test_a_flood_from_one_device_is_cut_off_and_the_job_goes_on(rig):
    job_id = rig.submit("rounds=3")
    rig.turn(), rig.turn(), rig.turn()
    heard = overhear(rig, "d0")
    tick, flood = rig.devices["d0"].tick, [[(COORDINATOR, m.Accept(job_id, False, None, None, 3))] * 3000]
    rig.devices["d0"].tick = lambda now: flood.pop() if flood else tick(now)
    for _ in range(3000):
        rig.service.door.receive("d1", bytes(100), rig.now)
    assert rig.finish(job_id).job.served == 3
    dropped = rig.service.door.dropped
    assert dropped["too many messages"] >= 2800 and dropped["too many frames"] >= 1000
    assert sum(isinstance(message, m.Bundle) for _, message in heard) <= 200
