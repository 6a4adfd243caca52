"""Regional models, on a fleet whose two halves follow different lines."""

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.rounds import checkpoint, events
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from coordinator.trust.seating import deal_by_region
from fleet_core.errors import InputError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import Endpoint
from tests.federation import TRUTH, WIDTH, Federation, Points, job_with, line_artifact
from tests.live import LiveFleet, line_devices, wait_for
from wayside.simulation.regions import place_devices

TILT = np.random.default_rng(1).normal(size=WIDTH).astype(np.float32) / 16
SLOPES = {"east": TRUTH + TILT, "west": TRUTH - TILT}
DISTRICTS = {f"d{number:02}": "east" if number < 4 else "west" for number in range(8)}


def tilted(number):
    points = Points(number)
    points.y += points.x @ (TILT if number < 4 else -TILT)[:, None]
    return points


def fleet(mode, *overrides, devices=8):
    federation = Federation(job_with(f"regions.mode={mode}", "rounds=15", *overrides), devices, data=tilted)
    federation.run.promotions.districts = DISTRICTS
    return federation


def miss(federation):
    """How far devices' slopes are from their own district's, where the best single model scores 1."""
    served = {name: federation.devices[name].participants[1].served.weights for name in DISTRICTS}
    gaps = [np.linalg.norm(served[name][:WIDTH] - SLOPES[district]) for name, district in DISTRICTS.items()]
    return max(gaps) / np.linalg.norm(TILT)


def restart(federation, districts=DISTRICTS):
    old = federation.run
    stored = [
        msgspec.msgpack.decode(msgspec.msgpack.encode(part), type=type(part))
        for part in (checkpoint.promises_of(old), checkpoint.progress_of(old))
    ]
    run = federation.run = JobRun(1, old.job, line_artifact(), federation.events.append)
    run.promotions.districts = districts
    checkpoint.resume(run, *stored)
    keys = {identity.name: identity.public_key for identity in federation.identities}
    federation.endpoints[COORDINATOR] = Endpoint(federation.identity, keys, Fleet(run))


def assert_devices_hold_their_regions_model(federation):
    for name, district in DISTRICTS.items():
        held = federation.devices[name].participants[1].replica
        branch = federation.run.versions.branches[district]
        assert held.number == branch.number
        np.testing.assert_allclose(held.weights, branch.published, atol=0.005)


def test_regions_come_closer_to_their_own_line_than_any_one_model_can():
    misses = {mode: miss(fleet(mode).finish()) for mode in ("off", "bi-level", "clustered")}
    assert misses["off"] > 0.99
    assert misses["clustered"] < misses["bi-level"] < 0.8


def test_each_update_is_in_one_whole_cohort_and_every_other_round_mixes_the_regions():
    federation = fleet("bi-level", "promotion.every=100", "rounds=6").finish()
    rounds, cohorts = [], []
    for event in federation.events:
        if isinstance(event, events.SurvivorsFixed):
            cohorts.append(event.survivors)
        elif isinstance(event, events.RoundClosed):
            rounds.append(cohorts)
            cohorts = []
    assert all(sorted(map(len, one)) == [4, 4] and set().union(*one) == set(DISTRICTS) for one in rounds)
    apart = [all(len({DISTRICTS[name] for name in cohort}) == 1 for cohort in one) for one in rounds]
    assert apart[1::2] == [True] * 3
    assert not all(apart[::2])


def test_a_district_too_small_for_a_cohort_gets_no_adjustment():
    federation = fleet("clustered", "rounds=4", devices=10)
    federation.run.promotions.districts = {**DISTRICTS, "d08": "hamlet", "d09": "hamlet"}
    adjustments = federation.finish().of(events.RoundClosed)[-1].adjustments
    assert adjustments["hamlet"] == 0
    assert adjustments["east"] + adjustments["west"] > 0.1


def test_regional_models_survive_a_restart_even_if_the_districts_were_renamed():
    federation = fleet("bi-level")
    federation.run_until(lambda: federation.run.round == 7)
    before = checkpoint.progress_of(federation.run)
    restart(federation, dict.fromkeys(DISTRICTS, "north"))
    assert checkpoint.progress_of(federation.run).regions == before.regions
    assert set(before.regions) == {"east", "west"}
    assert_devices_hold_their_regions_model(federation.finish())
    assert miss(federation) < 0.8


def test_a_rollback_takes_every_region_back():
    federation = fleet("clustered")
    start = federation.run.versions.served
    federation.run_until(lambda: federation.run.versions.served_number > 0)
    federation.coordinator.machine.post(federation.run.roll_back(0, start))
    assert federation.run.regions.adjustments() == {"east": 0, "west": 0}
    assert_devices_hold_their_regions_model(federation.finish())


@pytest.mark.slow
def test_a_live_fleet_keeps_its_regions_through_a_kill(tmp_path):
    with (
        LiveFleet(tmp_path) as live,
        line_devices([live.enrol(name, district=home) for name, home in DISTRICTS.items()]) as devices,
    ):
        wait_for(lambda: live.client.fleet().devices == {"idle": 8})
        job_id = live.submit("regions.mode=clustered", "rounds=60")
        wait_for(lambda: live.client.job(job_id).job.round >= 2)
        live.kill_coordinator()
        live.start_coordinator()
        assert live.wait_until_ended(job_id, 300).job.round == 60
        wait_for(lambda: all(one.participants[job_id].finished for one in devices.values()))
    held = np.array([devices[name].participants[job_id].replica.weights for name in DISTRICTS])
    within = max(np.ptp(held[:4], axis=0).max(), np.ptp(held[4:], axis=0).max())
    assert 5 * within < np.abs(held[0] - held[4]).max()


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=3, max_size=30), st.integers(3, 6))
def test_seating_by_region_seats_everyone_once_and_shrinks_no_cohort(homes, size):
    regions = {f"d{number}": home for number, home in enumerate(homes)}
    cohorts = deal_by_region(list(regions), size, regions)
    assert sorted(name for cohort in cohorts for name in cohort) == sorted(regions)
    assert min(map(len, cohorts)) >= min(size, len(homes))
    with_own = {regions[cohort[0]] for cohort in cohorts if len({regions[name] for name in cohort}) == 1}
    assert len({home for home in homes if home and homes.count(home) >= size} - with_own) <= 1


def test_simulated_regions_follow_the_roads():
    ring = np.zeros((8, 8), np.float32)
    for road in ([0, 2, 4, 6], [1, 3, 5, 7]):
        ring[road[:-1], road[1:]] = 1
    job, names = job_with("regions.mode=bi-level"), list(DISTRICTS)
    placed = place_devices(job, names, ring, np.arange(8)[:, None])
    assert list(map(placed.get, names)) == ["region-1", "region-2"] * 4
    with pytest.raises(InputError, match="Give --devices 8 or more"):
        place_devices(job, names[:7])


def test_regions_are_refused_in_private_mode():
    with pytest.raises(InputError, match="accountable"):
        job_with("regions.mode=bi-level", "privacy.mode=private")
