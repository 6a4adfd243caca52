"""Timers in a crowd, where answers queue."""

import math

from coordinator.rounds.cohorts import Cohorts, Volunteering
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.job.spec import Job, Privacy
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.protocol.link import WINDOW
from tests.federation import Network

KEYS = m.Keys(bytes(range(32)))


class Talker:
    """Says what it is told to, and answers a ticket."""

    def __init__(self):
        self.to_say, self.heard = [], []

    def connected(self, peer, now):
        return []

    def receive(self, peer, message, now):
        self.heard.append(message)
        return [(peer, m.Ready(1))] if isinstance(message, m.Ticket) else []

    def tick(self, now):
        said, self.to_say = self.to_say, []
        return said


def pair(others=0):
    hub, device, network = Identity("test", COORDINATOR), Identity("test", "d"), Network()
    network.endpoints[COORDINATOR] = Endpoint(
        hub, dict.fromkeys(["d", *map(str, range(others))], device.public_key), Talker()
    )
    network.endpoints["d"] = Endpoint(device, {COORDINATOR: hub.public_key}, Talker())
    network.run_until(lambda: network.now > 10)
    network.log.clear()
    return network, network.endpoints[COORDINATOR].machine, network.endpoints["d"].machine


def seconds_to_resend(size):
    network, hub, _ = pair()
    hub.to_say = [("d", m.Ticket(1, 1, None, 0, m.Terms(size, size, 0), 0, KEYS.mask, (), 1))]
    began, lost = network.now, []
    network.tamper = lambda sender, _, frame: (
        lost.append(frame) or [] if sender == "d" and not lost else [frame]
    )
    network.endpoints[COORDINATOR].poll = _once(network.endpoints[COORDINATOR].poll)
    network.run_until(lambda: hub.heard)
    return network.now - began


def _once(poll):
    """A coordinator that sends its ticket, and is then too busy to speak."""
    calls = iter([poll])
    return lambda now: next(calls, lambda _: [])(now)


def test_a_member_of_a_large_cohort_waits_longer_to_resend_but_within_the_steps_deadline():
    assert seconds_to_resend(4) <= 6
    assert 30 < seconds_to_resend(10_000) < seconds_to_abandon(10_000) / 2


def test_a_device_of_a_large_fleet_gives_a_busy_coordinator_time_before_any_ticket():
    def sendings(others):
        network, _, device = pair(others)
        del network.endpoints[COORDINATOR]
        device.to_say = [(COORDINATOR, m.Ready(1))]
        network.run_until(lambda: network.now > 18)
        return len(network.log)

    assert (sendings(0), sendings(2000)) == (2, 1)


def seconds_to_abandon(size):
    cohorts, ended = Cohorts(1, Job(privacy=Privacy(neighbours=2)), lambda _: None), []
    members = {f"d{number}": Volunteering(KEYS, 0) for number in range(size)}
    cohorts.open(members, m.Terms(size, math.ceil(size / 2), 0), None, lambda _, now: ended.append(now), 0)
    for now in range(1000):
        cohorts.tick(now)
    return ended[0]


def test_a_small_cohort_has_the_jobs_own_deadline():
    assert seconds_to_abandon(4) == Job().timing.answer_s


def test_a_relaxed_link_is_not_held_up_by_acknowledgements_that_wait():
    network, hub, device = pair()
    for endpoint in network.endpoints.values():
        endpoint.relax(240)
    for round_ in range(3 * WINDOW):
        hub.to_say = [("d", m.Train(1, round_))]
        while network.turn():
            pass
    assert [order.round for order in device.heard] == list(range(3 * WINDOW))
    assert sum(sender == "d" for sender, _, _ in network.log) == 3
