import pytest

from tests.coordinator.trust.fleet import Fleet

PRIVATE = "privacy.mode=private"


def enormous(fleet, name, accomplices):
    return 1000 * fleet.honest[name]


def test_a_healthy_fleet_is_one_cohort():
    fleet = Fleet(50, PRIVATE).play(3)
    assert [len(cohort) for cohort in fleet.cohorts] == [50]
    assert fleet.weights == pytest.approx([50])


def test_one_failure_does_not_split_the_cohort():
    fleet = Fleet(50, PRIVATE, hostile=1, attack=enormous).play(1)
    fleet.attack = None
    assert len(fleet.play(1).cohorts) == 1


def test_one_device_cannot_stall_a_job_and_is_never_named():
    fleet = Fleet(64, PRIVATE, hostile=1, attack=enormous)
    assert len(fleet.play(3).heard) == 32
    fleet.play(7)
    assert sorted(map(len, fleet.cohorts)) == [4, 60]
    assert len(fleet.heard) == 60
    assert fleet.referee.scores == fleet.referee.quarantined == {}


def test_the_parts_merge_again_once_the_device_mends():
    fleet = Fleet(64, PRIVATE, hostile=1, attack=enormous).play(10)
    fleet.attack = None
    assert [len(cohort) for cohort in fleet.play(3).cohorts] == [64]


def test_a_fleet_too_small_to_halve_rests_its_members_in_turn():
    fleet = Fleet(6, PRIVATE, attack=enormous)
    fleet.hostile = {fleet.names[4]}
    assert sum(bool(fleet.play(1).heard) for _ in range(30)) >= 20


def test_a_newcomer_joins_the_healthy_part():
    fleet = Fleet(16, PRIVATE, hostile=1, attack=enormous).play(8)
    (own,) = (cohort for cohort in fleet.referee.seat([*fleet.names, "new"], fleet.rng) if "new" in cohort)
    assert len(own) == 13
