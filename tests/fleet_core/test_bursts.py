"""A burst of frames from a real broker, taken in turns."""

import time

from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.transport.mqtt import BATCH, Switchboard
from wayside.simulation.broker import embedded_broker

FRAMES = 3 * BATCH


class Chatter:
    """In place of an endpoint: it sends what it is given, and keeps what it hears."""

    peers = 1

    def __init__(self, name):
        self.identity, self.to_send, self.heard = Identity("test", name), [], []

    def nudge(self):
        pass

    def receive(self, peer, frame, now):
        self.heard.append(frame)

    def poll(self, now):
        frames, self.to_send = self.to_send, []
        return frames


def test_the_coordinator_takes_a_burst_in_batches_and_in_order_while_it_sends_one():
    hub, device = Chatter(COORDINATOR), Chatter("d")
    frames = [number.to_bytes(2) for number in range(FRAMES)]
    with embedded_broker() as broker, Switchboard() as near, Switchboard() as far:
        stations = near.attach(hub, broker), far.attach(device, broker)
        while not all(station.subscribed for station in stations):
            near.turn()
            far.turn()
        device.to_send = [(COORDINATOR, frame) for frame in frames]
        for _ in range(5):
            far.turn()
            time.sleep(0.05)
        hub.to_send = [("d", frame) for frame in frames]
        stations[0].flush(time.monotonic())  # now paho reads as many packets in one call
        taken, end = [], time.monotonic() + 60
        while min(len(hub.heard), len(device.heard)) < FRAMES and time.monotonic() < end:
            before = len(hub.heard)
            for board in (near, far):
                board.wake()
                board.turn()
            taken.append(len(hub.heard) - before)
    assert hub.heard == device.heard == frames
    assert max(taken) <= BATCH
