import pytest

from edge_agent.tasks.task import Signals
from fleet_core.protocol import messages as m
from tests.edge_agent.scheduler.rig import HOUR_S, Rig

JAM = Signals(new_s=600, congested_share=0.9)


def warmed_up(*settings, **options):
    rig = Rig("rounds=50", "participation.warm_rounds=0", *settings, **options)
    return rig.live(600)


def alert(rig):
    rig.coordinator.machine.post([(name, m.Alert(1, "a crash")) for name in rig.devices])


def test_after_the_warm_up_a_quiet_fleet_rests_and_says_so():
    rig = Rig("rounds=50", "participation.warm_rounds=3").live(5 * HOUR_S)
    assert rig.causes() == {"warm-up": 4}  # the last was asked for before version 3 was known
    assert rig.why_not() == "waiting for new data, drift, congestion or an alert"


@pytest.mark.parametrize(
    ("news", "cause"),
    [(JAM, "congestion"), (Signals(new_s=600, drift=0.3), "drift"), (Signals(new_s=5 * 86_400), "new data")],
)
def test_an_event_brings_one_round_of_those_who_saw_it(news, cause):
    rig = warmed_up()
    for bench in rig.benches[:3]:
        bench.news = news
    rig.live(4 * HOUR_S)
    assert (rig.causes(0), rig.causes(3), rig.contributors()) == ({cause: 1}, {}, [3])
    assert [bench.refreshes for bench in rig.benches] == [1, 1, 1, 0]


def test_a_lone_volunteer_does_not_train_until_a_cohort_can_form():
    rig = warmed_up()
    rig.benches[0].news = JAM
    assert rig.live(2 * HOUR_S).benches[0].steps == 0
    rig.benches[1].news = rig.benches[2].news = JAM
    assert rig.live(HOUR_S).contributors() == [3]


def test_an_alert_brings_one_round_at_once():
    rig = warmed_up()
    alert(rig)
    assert rig.live(1, stride_s=1).contributors() == [4]
    assert rig.live(2 * HOUR_S).causes() == {"alert": 1}


def test_quiet_devices_take_part_as_often_as_the_floor_says():
    rig = warmed_up(f"participation.floor_s={3 * HOUR_S}").live(9 * HOUR_S)
    assert rig.causes() == {"floor": 3}


def test_always_on_trains_once_in_each_period():
    rig = warmed_up("participation.trigger=always", f"participation.period_s={HOUR_S}").live(3 * HOUR_S)
    assert (rig.causes(), rig.benches[0].steps) == ({"schedule": 4}, 4 * 12)


def what_the_coordinator_sees(settings, examples, news):
    """Each device's readiness, status and amount of work, over some hours."""
    rig = warmed_up("training.most_steps=100", "training.epochs=1", *settings, examples=examples)
    seen, receive = [], rig.run.receive

    def listen(device, message, now):
        if isinstance(message, m.Ready):
            seen.append((now, device, message))
        return receive(device, message, now)

    rig.run.receive = listen
    for _ in range(6):
        for bench in rig.benches:
            bench.news = news
        rig.live(HOUR_S / 2)
        seen += [scheduler.status() for scheduler in rig.schedulers] + [bench.steps for bench in rig.benches]
    return seen, rig.run.round


@pytest.mark.parametrize(
    "settings",
    [["privacy.epsilon=8"], ["privacy.mode=private"], ["privacy.mode=private", "privacy.epsilon=inf"]],
)
def test_under_privacy_the_records_change_neither_gate_nor_work_nor_status(settings):
    seen, rounds = what_the_coordinator_sees(settings, 200, Signals())
    assert (seen, rounds) == what_the_coordinator_sees(settings, 800, JAM)
    assert rounds == 4


def test_without_privacy_they_do():
    assert what_the_coordinator_sees([], 200, Signals()) != what_the_coordinator_sees([], 800, JAM)
