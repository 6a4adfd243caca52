"""Workers in memory: the real machines and signed links, on a made-up clock."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from coordinator.cluster.dispatch import WORKERS, Dispatch
from coordinator.cluster.settings import Cluster
from coordinator.cluster.worker import Worker, WorkerEndpoint
from coordinator.rounds.events import RoundClosed, SurvivorsFixed
from fleet_core.errors import ProtocolError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol import messages as m
from fleet_core.secure_sum.collector import Stage
from tests.federation import Federation, job_with, overhear
from tests.fleet_core.test_secure_sum import Sum, dropping, named

EAGER = Cluster(least_masks=1)
ROUNDS = 3


class Staffed(Federation):
    def __init__(self, workers, settings=EAGER, tags=(WORKERS,)):
        super().__init__(job_with(f"rounds={ROUNDS}"), 9)
        fleet = self.coordinator.machine
        fleet.tags, fleet.dispatch.settings = dict.fromkeys(workers, tags), settings
        self.run.cohorts.dispatch, self.workers = fleet.dispatch, {}
        for name in workers:
            identity = Identity("test", name)
            self.coordinator.admit(name, identity.public_key)
            self.endpoints[name] = WorkerEndpoint(identity, self.identity.public_key)
            self.workers[name] = self.endpoints[name].worker

    def kill_with_work_in_hand(self, name):
        worker = self.workers[name]
        self.run_until(lambda: worker.errands == 2)
        del self.endpoints[name]  # before its answer leaves


@pytest.fixture(scope="module")
def unaided():
    return Staffed([]).finish()


@pytest.mark.parametrize(("workers", "killed"), [("ab", ""), ("ab", "a"), ("a", "a")])
def test_the_model_is_the_same_whoever_opens_the_sums(unaided, workers, killed):
    federation = Staffed(workers)
    for name in killed:
        federation.kill_with_work_in_hand(name)
    federation.finish()
    assert all(worker.errands >= 2 for worker in federation.workers.values())
    assert [(one.round, one.contributors) for one in federation.of(RoundClosed)] == [(1, 9), (2, 9), (3, 9)]
    assert federation.of(SurvivorsFixed) == unaided.of(SurvivorsFixed)
    np.testing.assert_array_equal(federation.run.versions.weights, unaided.run.versions.weights)


def test_a_worker_hears_errands_only_and_none_holds_an_upload_or_a_name():
    federation = Staffed("a")
    to_worker, to_coordinator = overhear(federation, "a"), overhear(federation)
    federation.finish()
    assert {type(message) for _, message in to_worker} == {m.Errand}
    heard = msgspec.msgpack.encode(to_worker)
    uploads = [one.vector for _, one in to_coordinator if isinstance(one, m.Upload) and one.vector]
    assert len(uploads) == 9 * ROUNDS and not any(upload in heard for upload in uploads)
    assert not any(msgspec.msgpack.encode(name) in heard for name in federation.devices)


@pytest.mark.parametrize("changes", [{"tags": ()}, {"settings": Cluster()}], ids=["untagged", "small sums"])
def test_no_errand_goes_to_a_stranger_or_where_it_would_not_pay(changes):
    federation = Staffed("a", **changes).finish()
    assert federation.workers["a"].errands == 0 and federation.run.round == ROUNDS
    assert federation.workers["a"].offered_jobs == ("tags" in changes)


class Unopened(Sum):
    """A sum that has all its answers, handed to a dispatch with three workers."""

    def __init__(self, alter):
        super().__init__(12)
        advance = self.collector.advance
        self.collector.advance = lambda: advance(opening=False)
        assert self.run(alter, until=Stage.OVER) is None
        self.dispatch, self.calls = Dispatch(EAGER), []
        for name in "abc":
            self.dispatch.heard(name)
        self.dispatch.open(self.collector, self.terms, self.calls.append, 0.0)

    def answers(self, now):
        """Through the wire's encoding, as an errand leaves out what it can."""
        sent = [(name, msgspec.msgpack.encode(errand)) for name, errand in self.dispatch.tick(now)]
        errands = [(name, msgspec.msgpack.decode(data, type=m.Errand)) for name, data in sent]
        return {name: Worker().receive(COORDINATOR, errand, now)[0][1] for name, errand in errands}

    def deliver(self, answers):
        for name, answer in answers.items():
            self.dispatch.receive(name, answer, 0.0)


def test_dropouts_and_false_shares_are_handled_in_portions_as_in_one():
    def alter(seat, message):
        if (seat, named(message)) == (1, "Reveal"):
            return replace(message, seed=bytes(16), shares=(bytes(16),) * 11)
        return dropping({0: "Upload", 5: "Upload", 7: "Reveal"})(seat, message)

    total = Unopened(alter)
    answers = total.answers(0.0)
    assert len(answers) > 1
    total.deliver(answers)
    total.assert_exact([1, 2, 3, 4, 6, 7, 8, 9, 10, 11])
    assert total.collector.suspects == {1}


def test_one_portion_that_cannot_be_settled_abandons_the_sum():
    def alter(seat, message):
        if (seat, named(message)) == (0, "Shares"):
            return replace(message, escrow=bytes(16 * 11))
        return dropping({0: "Upload"})(seat, message)

    total = Unopened(alter)
    total.deliver(total.answers(0.0))
    assert (total.calls, total.collector.opened, total.collector.suspects) == ([0.0], None, {0})


def test_a_late_repeated_misshapen_or_foreign_answer_is_never_added():
    total = Unopened(dropping({}))
    first = total.answers(0.0)
    total.deliver({"a": first["a"]})
    short = replace(first["b"], settlement=m.Settlement((b"", b""), ()))
    for name, answer in (("a", first["a"]), ("d00", first["c"]), ("b", first["c"]), ("b", short)):
        with pytest.raises(ProtocolError):
            total.deliver({name: answer})
    total.deliver(total.answers(EAGER.patience_s))
    with pytest.raises(ProtocolError, match="out of turn"):
        total.deliver({"c": first["c"]})
    total.deliver(total.answers(EAGER.patience_s))
    total.assert_exact(list(range(12)))
    assert len(total.calls) == 1


def test_workers_that_are_alive_but_never_in_time_cannot_hold_a_sum_up():
    total = Unopened(dropping({}))
    for turn in range(8):
        for name in total.answers(turn * EAGER.patience_s):
            total.dispatch.lost(name)
            total.dispatch.heard(name)
    total.assert_exact(list(range(12)))
