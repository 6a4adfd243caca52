import pytest

from coordinator.rounds.deadlines import Deadlines
from coordinator.rounds.roster import Roster
from fleet_core.job.spec import Job


def fleet(needs):
    roster = Roster()
    deadlines = Deadlines(Job(rounds=10), roster)
    for number, need in enumerate(needs):
        roster.holdings[str(number)] = None
        deadlines.hear(str(number), need)
    return roster, deadlines


@pytest.mark.parametrize("odd", [0.001, 50.0])
def test_a_third_of_the_devices_cannot_move_the_deadline(odd):
    assert fleet([2.0] * 7 + [odd] * 3)[1].call(0, now=0) == pytest.approx(2.2)


def test_there_is_no_deadline_before_speeds_are_known_or_after_the_warm_up():
    assert fleet([2.0] * 3 + [0.0] * 7)[1].call(0, now=0) is None
    assert fleet([2.0] * 10)[1].call(10, now=0) is None


@pytest.mark.parametrize(
    ("need", "arrived", "passed"),
    [(0.0, 8, [False, False, True]), (0.0, 6, [False] * 3), (None, 8, [False] * 3)],
)
def test_stragglers_are_left_behind_once_most_have_arrived_unless_they_have_no_scheduler(
    need, arrived, passed
):
    roster, deadlines = fleet([need] * 10)
    deadlines.call(0, now=100)
    for number in range(10):
        (roster.pool if number < arrived else roster.training)[str(number)] = 0
    assert [deadlines.passed(0, now) for now in (110, 112.9, 113.1)] == passed
