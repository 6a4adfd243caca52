import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_core.errors import ProtocolError
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import MAX_FRAME_BYTES, Endpoint
from fleet_core.protocol.link import CHUNK_BYTES, GIVE_UP_S, HEADER, Link
from tests.federation import Network


class Mailbox:
    def __init__(self):
        self.heard, self.outbox, self.connections, self.losses = [], [], 0, 0

    def connected(self, peer, now):
        self.connections += 1
        return []

    def lost(self, peer, now):
        self.losses += 1
        return []

    def receive(self, peer, message, now):
        self.heard.append(message)
        return []

    def tick(self, now):
        outbox, self.outbox = self.outbox, []
        return outbox


class Pair(Network):
    def __init__(self):
        super().__init__()
        self.identities = {name: Identity("f", name) for name in (COORDINATOR, "a")}
        self.hub, self.device = self.start(COORDINATOR), self.start("a")
        self.settle()

    def start(self, name):
        peers = {other: identity.public_key for other, identity in self.identities.items() if other != name}
        self.endpoints[name] = Endpoint(self.identities[name], peers, Mailbox())
        return self.endpoints[name]

    def settle(self, seconds=3):
        end = self.now + seconds
        self.run_until(lambda: self.now >= end)

    def send_down(self, *messages):
        self.hub.machine.outbox += [("a", message) for message in messages]

    def frame_of(self, message):
        self.send_down(message)
        [(_, frame)] = self.hub.poll(self.now)
        return frame


@given(st.integers(0, 2**32), st.lists(st.integers(0, 3 * CHUNK_BYTES), min_size=1, max_size=8))
def test_messages_arrive_once_and_in_order_through_loss_repeats_and_reordering(seed, sizes):
    pair, rng, held = Pair(), np.random.default_rng(seed), {COORDINATOR: [], "a": []}

    def unreliable(sender, recipient, frame):
        held[sender] += [frame] * rng.choice(3, p=[0.25, 0.5, 0.25])
        rng.shuffle(held[sender])
        return [held[sender].pop() for _ in range(min(len(held[sender]), rng.integers(1, 4)))]

    pair.tamper = unreliable
    sent = [m.Bundle(number, rng.bytes(size)) for number, size in enumerate(sizes)]
    for message in sent:
        pair.send_down(message)
        pair.turn()
    pair.run_until(lambda: len(pair.device.machine.heard) >= len(sent))
    pair.settle(100)
    assert pair.device.machine.heard == sent


def test_a_download_resumes_where_the_link_broke():
    pair, bundle = Pair(), m.Bundle(1, bytes(40 * CHUNK_BYTES))
    pair.send_down(bundle)
    pair.run_until(lambda: sum(len(frame) for *_, frame in pair.log) > 30 * CHUNK_BYTES)
    pair.tamper = lambda *_: []
    pair.settle(4)
    pair.tamper = lambda sender, recipient, frame: [frame]
    pair.run_until(lambda: pair.device.machine.heard)
    assert pair.device.machine.heard == [bundle]
    assert sum(len(frame) for *_, frame in pair.log) < 50 * CHUNK_BYTES


def test_idle_links_are_silent():
    pair = Pair()
    pair.log.clear()
    pair.settle(2000)
    assert pair.log == []


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda frame: frame[:30] + bytes([frame[30] ^ 1]) + frame[31:], "forged frame"),
        (lambda frame: frame[:-1], "forged frame"),
        (lambda frame: frame[:20], "frame of a wrong size"),
        (lambda frame: frame + bytes(MAX_FRAME_BYTES), "frame of a wrong size"),
    ],
)
def test_a_damaged_frame_is_dropped_and_counted(damage, reason):
    pair = Pair()
    pair.device.receive(COORDINATOR, damage(pair.frame_of(m.Train(1, 2))), pair.now)
    assert (pair.device.machine.heard, pair.device.dropped) == ([], {reason: 1})
    pair.settle(10)
    assert pair.device.machine.heard == [m.Train(1, 2)]


@pytest.mark.parametrize(("fleet", "name"), [("other", "a"), ("f", "b")])
def test_a_frame_is_void_in_another_fleet_and_for_another_recipient(fleet, name):
    pair = Pair()
    stranger = Endpoint(Identity(fleet, name), {COORDINATOR: pair.hub.identity.public_key}, Mailbox())
    stranger.receive(COORDINATOR, pair.frame_of(m.Train(1, 2)), 0)
    assert stranger.dropped == {"forged frame": 1}


@pytest.mark.parametrize("restarted", [None, "a", COORDINATOR])
def test_a_replay_of_everything_does_nothing_even_after_a_restart(restarted):
    pair = Pair()
    pair.send_down(m.Train(1, 2))
    pair.device.machine.outbox.append((COORDINATOR, m.Ready(1)))
    pair.settle()
    recorded = list(pair.log)
    if restarted:
        pair.start(restarted)
        pair.settle()
    machines = [endpoint.machine for endpoint in pair.endpoints.values()]
    before = [(len(machine.heard), machine.connections) for machine in machines]
    for sender, recipient, frame in recorded:
        pair.endpoints[recipient].receive(sender, frame, pair.now)
    pair.settle()
    assert [(len(machine.heard), machine.connections) for machine in machines] == before
    assert all(endpoint.dropped["replayed frame"] for endpoint in pair.endpoints.values())
    machines[0].outbox.append(("a", m.Finish(1)))
    pair.settle()
    assert machines[1].heard[-1] == m.Finish(1)


def test_a_peer_that_stays_silent_is_given_up_and_can_return():
    pair = Pair()
    pair.tamper = lambda *_: []
    pair.send_down(m.Train(1, 2))
    pair.settle(GIVE_UP_S + 5)
    assert pair.hub.machine.losses == 1
    pair.tamper = lambda sender, recipient, frame: [frame]
    pair.device.machine.outbox.append((COORDINATOR, m.Ready(1)))
    pair.settle(20)
    assert (pair.hub.machine.connections, pair.device.machine.connections) == (2, 2)
    assert pair.device.machine.heard == []


def test_a_device_cannot_send_what_only_a_coordinator_may():
    pair = Pair()
    pair.device.machine.outbox.append((COORDINATOR, m.Finish(1)))
    pair.settle()
    assert (pair.hub.machine.heard, pair.hub.dropped) == ([], {"malformed message": 1})


def test_a_message_past_the_limit_is_refused_before_it_is_whole():
    sender, receiver = Link(10**9, True), Link(2 * CHUNK_BYTES, False)

    def exchange():
        for _ in range(3):
            for source, sink in ((sender, receiver), (receiver, sender)):
                for frame in source.frames(0):
                    sink.receive(frame, 0)

    exchange()
    sender.send(bytes(100 * CHUNK_BYTES))
    with pytest.raises(ProtocolError, match="oversized"):
        exchange()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12), st.integers(0, 2**32 - 1), st.booleans())))
def test_a_link_bears_any_headers_from_a_signed_peer(headers):
    link = Link(100, False)
    epoch = HEADER.unpack(link.frames(0)[0])[0]
    for sender, number, acknowledged, more in headers:
        with contextlib.suppress(ProtocolError):
            delivery = link.receive(HEADER.pack(sender, epoch, number, acknowledged, more) + bytes(30), 0)
            assert all(len(message) <= 100 for message in delivery.messages)
        link.send(b"answer")
        assert all(len(frame) <= HEADER.size + 6 for frame in link.frames(0))
