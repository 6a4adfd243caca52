"""The coordinator, the broker and the disk fail at every step of a job."""

import itertools
import time
from collections import deque

import numpy as np
import pytest

from coordinator.home.backup import back_up, restore
from coordinator.service.refusals import Deferred
from coordinator.store.database import StoreUnwritable
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol import messages as m
from tests.rig import Rig

ROUNDS = 2
JOBS = {
    "open ballots": (4, "promotion.every=2"),
    "secret votes": (9, "promotion.every=1"),
    "noise": (4, "privacy.mode=private"),
}


class Witness:
    """Stands with the devices, and checks that no number they are ever shown has two meanings."""

    def __init__(self, rig, job_id):
        self.models, self.cohorts, self.kinds = {}, {}, set()
        self._rig, self._job_id = rig, job_id
        for device in rig.devices.values():
            device.receive = self._before(device.receive)

    def _before(self, receive):
        return lambda peer, message, now: self._see(message) or receive(peer, message, now)

    def _see(self, message):
        self.kinds.add(type(message))
        run = self._rig.run(self._job_id)
        if isinstance(message, m.Model) and message.version == run.versions.number:
            content = run.versions.published.tobytes()
            assert self.models.setdefault(message.version, content) == content
        if isinstance(message, m.Ticket):
            keys = {message.own_key, *(keys.mask for keys in message.neighbours)}
            assert self.cohorts.setdefault(message.cohort, keys) == keys
        if isinstance(message, m.Unmask):
            assert self._rig.service.store.value("SELECT 1 FROM survivors WHERE cohort = ?", message.cohort)


def killed_before_storing(rig):
    rig.fill_disk()
    rig.turn()
    rig.restart()


def killed_before_sending(rig):
    rig.service.door.poll(rig.now)
    rig.restart()


def killed_after_sending(rig):
    rig.turn()
    rig.restart()


def broker_killed(rig):
    rig.tamper, rig.service.door.reachable = lambda *_: [], lambda: False
    rig.settle(45)  # longer than a member has to answer
    rig.tamper, rig.service.door.reachable = lambda _, __, frame: [frame], lambda: True
    for endpoint in rig.endpoints.values():
        endpoint.nudge()


def disk_full(rig):
    rig.fill_disk()
    rig.settle(45)
    rig.fill_disk(False)


def run_with_fault(path, job, step, fault):
    """False if the job ends before that step."""
    devices, setting = JOBS[job]
    rig = Rig(path, devices)
    job_id = rig.submit(f"rounds={ROUNDS}", setting)
    witness = Witness(rig, job_id)
    for _ in range(step):
        rig.turn()
    before = rig.job(job_id)
    fault(rig)
    after = rig.finish(job_id)
    rig.settle(10)

    assert after.job.state == "finished"
    assert [one.round for one in after.rounds] == list(range(1, ROUNDS + 1))
    assert after.rounds[: len(before.rounds)] == before.rounds
    assert after.trials[: len(before.trials)] == before.trials
    assert (
        rig.run(job_id).optimizer.steps == sum(one.accepted > 0 for one in after.rounds) == after.job.version
    )
    assert rig.serving(job_id) == {after.job.served}
    assert not any(device.declined for device in rig.devices.values()), "a ledger was overdrawn"
    assert {m.Ticket, m.Relay, m.Unmask, m.Trial, m.Finish} <= witness.kinds
    if job != "noise":
        assert [one.contributors for one in after.rounds] == [devices] * ROUNDS
        assert after.job.served == ROUNDS
    rig.service.store.close()
    return before.job.state == "running"


FAULTS = [killed_before_storing, killed_before_sending, killed_after_sending, broker_killed, disk_full]
QUICK = [
    ("noise", killed_after_sending),
    *(("open ballots", one) for one in FAULTS if one is not killed_after_sending),
]


@pytest.mark.parametrize(
    ("job", "fault"),
    [
        pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow)
        for case in itertools.product(JOBS, FAULTS)
    ],
)
def test_a_job_finishes_whatever_step_a_fault_strikes(tmp_path, job, fault):
    steps = next(n for n in itertools.count() if not run_with_fault(tmp_path / str(n), job, n, fault))
    assert steps > 8 * ROUNDS  # a round is four messages each way


def state_of(thing):
    plain = {np.ndarray: np.ndarray.tolist, deque: list}
    return {
        name: plain.get(type(value), lambda same: same)(value)
        for name, value in vars(thing).items()
        if not name.startswith("_")
        and name != "dispatch"  # the way to the workers, which holds nothing of a job
    }


@pytest.mark.parametrize("setting", ["server.optimizer=adam", "privacy.epsilon=8"])
def test_a_restart_forgets_nothing_that_shapes_the_next_round(tmp_path, setting):
    rig = Rig(tmp_path, 12)
    job_id = rig.submit(setting)
    rig.reach_round(job_id, 7)
    old = rig.run(job_id)
    rig.restart()
    new = rig.run(job_id)
    assert new is not old and old.promotions.electorate.groups
    for part in ("versions", "optimizer", "pacing", "cohorts"):
        assert state_of(getattr(new, part)) == state_of(getattr(old, part)), part
    assert new.referee.state() == old.referee.state()
    assert new.promotions.electorate.groups == old.promotions.electorate.groups


def test_a_full_disk_silences_the_coordinator_and_keeps_the_round_that_it_could_not_store(tmp_path):
    rig = Rig(tmp_path, 4)
    job_id = rig.submit()
    rig.run_until(lambda: rig.service.store.value("SELECT count(*) FROM survivors") == 3)
    rig.fill_disk()
    rig.run_until(lambda: rig.service.door.fault)
    unstored = rig.run(job_id).versions.weights.copy()
    rig.log.clear()
    rig.settle(100)
    assert not [frame for frame in rig.log if frame[0] == COORDINATOR]
    assert rig.job(job_id).job.round == 2 and "disk space" in rig.job(job_id).job.waiting
    with pytest.raises(StoreUnwritable):
        rig.service.stop(job_id)
    rig.fill_disk(False)
    rig.run_until(lambda: not rig.service.door.fault)
    assert rig.job(job_id).job.round == 3
    assert np.array_equal(rig.run(job_id).versions.weights, unstored)
    assert rig.finish(job_id).job.state == "finished"


def test_a_rollback_that_meets_a_full_disk_happens_once_there_is_room(tmp_path):
    rig = Rig(tmp_path, 3)
    job_id = rig.submit("rounds=2", "promotion.every=1")
    rig.finish(job_id)
    rig.fill_disk()
    with pytest.raises(Deferred, match="Do not repeat"):
        rig.service.roll_back(job_id, None)
    rig.settle(5)
    assert rig.serving(job_id) == {2}
    rig.fill_disk(False)
    rig.settle(5)
    assert rig.serving(job_id) == {1}


def test_a_restored_backup_reuses_no_version_cohort_or_job_number(tmp_path):
    rig = Rig(tmp_path / "first", 4)
    job_id = rig.submit("rounds=8")
    witness = Witness(rig, job_id)
    rig.reach_round(job_id, 3)
    back_up(rig.home, tmp_path / "backup")
    rig.finish(job_id)
    assert rig.submit("rounds=1", name="lost") == job_id + 1
    seen = set()
    for attempt in ("second", "third"):  # the same backup twice
        time.sleep(0.1)  # the least that a real coordinator takes to start
        rig.home = restore(tmp_path / "backup", tmp_path / attempt)
        rig.restart()
        assert rig.job(job_id).job.round == 3
        assert rig.run(job_id).job.warming_up(rig.run(job_id).versions.number)
        known = set(witness.models)
        after = rig.finish(job_id)
        assert [one.round for one in after.rounds] == list(range(1, 9))
        assert all(one.version > max(known) for one in after.rounds[3:])
        assert rig.serving(job_id) == {after.job.served}
        seen |= set(witness.models) - known
    assert len(seen) >= 10
    assert rig.submit(name="next") > job_id + 1
