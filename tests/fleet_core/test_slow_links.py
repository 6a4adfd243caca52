"""Two links joined by queues that keep order and lose nothing, as TCP through a broker does."""

import contextlib
import math
from collections import deque

import pytest

from fleet_core.errors import ProtocolError
from fleet_core.protocol.link import CHUNK_BYTES, FIRST_RESEND_S, Link

MESSAGE = bytes(12 * CHUNK_BYTES)


class Wire:
    def __init__(self, kbit_s=math.inf):
        self.hub, self.device = Link(10**7, persistent=False), Link(10**7, persistent=True)
        self.kbit_s, self.now, self.sent, self.heard = kbit_s, 0.0, 0, []
        self.holding = self.losing = False
        self.queues = {self.hub: deque(), self.device: deque()}
        self.run(3)

    def run(self, seconds, until=lambda: False):
        """The seconds that passed."""
        began = self.now
        while self.now < began + seconds and not until():
            self.now += 0.25
            for source, sink in ((self.hub, self.device), (self.device, self.hub)):
                queue = self.queues[source]
                for frame in source.frames(self.now):
                    self.sent += len(frame)
                    if not self.losing:
                        free_at = queue[-1][0] if queue else self.now
                        queue.append((free_at + len(frame) / (125 * self.kbit_s), frame))
                while queue and queue[0][0] <= self.now and not self.holding:
                    with contextlib.suppress(ProtocolError):
                        self.heard += sink.receive(queue.popleft()[1], self.now).messages
        return self.now - began

    def deliver(self, count=1):
        taken_s = self.run(2000, lambda: len(self.heard) >= count)
        assert self.heard == [MESSAGE] * count
        return taken_s


@pytest.mark.parametrize("kbit_s", [16, 64, 256])
def test_a_slow_link_carries_each_byte_once(kbit_s):
    wire = Wire(kbit_s)
    wire.hub.send(MESSAGE)
    assert wire.deliver() < 1.05 * len(MESSAGE) / (125 * kbit_s)
    assert wire.sent < 1.01 * len(MESSAGE)


def test_acknowledgements_that_queue_behind_an_upload_cause_no_resends():
    wire = Wire(256)
    wire.hub.send(MESSAGE)
    wire.device.send(MESSAGE)
    wire.deliver(2)
    assert wire.sent < 2.02 * len(MESSAGE)


def test_a_partition_that_tcp_outlasts_piles_nothing_up():
    wire = Wire()
    wire.holding = True
    wire.hub.send(MESSAGE)
    wire.run(300)
    wire.holding = False
    wire.deliver()
    assert wire.sent < 1.01 * len(MESSAGE)


@pytest.mark.parametrize("outage_s", [2, 80, 140])
def test_what_a_device_missed_follows_soon_after_it_reconnects(outage_s):
    wire = Wire()
    wire.losing = True
    wire.hub.send(MESSAGE)
    wire.run(outage_s)
    wire.losing = False
    wire.device.nudge()
    assert wire.deliver() < FIRST_RESEND_S + 2
    assert wire.sent < 2 * len(MESSAGE)


def test_a_replayed_answer_causes_no_second_resend():
    wire = Wire()
    wire.hub.send(MESSAGE)
    wire.hub.frames(wire.now)  # lost
    later = wire.now + FIRST_RESEND_S
    [question] = wire.hub.frames(later)
    wire.device.receive(question, later)
    [answer] = wire.device.frames(later)
    sizes = []
    for _ in range(2):
        wire.hub.receive(answer, later)
        sizes.append(sum(map(len, wire.hub.frames(later))))
    assert sizes[0] > CHUNK_BYTES
    assert sizes[1] == 0
