"""What a network is like, and when TCP delivers each byte over it.

A proxy cannot drop packets, since both its connections are reliable. So it delays bytes as TCP would after a
loss: a lost segment holds up all behind it until it is sent again, and the sender's window halves (Reno,
RFC 5681). Over a long transfer that gives the throughput of Mathis et al. (1997).
"""

import math
import random
from dataclasses import dataclass

SEGMENT_BYTES = 1448
HEADER_BYTES = 52  # IPv4, and TCP with timestamps
FIRST_WINDOW = 10.0  # segments
LEAST_TIMEOUT_S = 0.2  # beyond the round trip, as on Linux
DUPLICATES = 3  # segments that must follow a lost one for the sender to notice without a timeout


@dataclass(frozen=True)
class Conditions:
    round_trip_ms: float = 0.0
    mbit_s: float = math.inf  # each way
    loss: float = 0.0  # share of segments, each way

    def __str__(self) -> str:
        return f"{self.round_trip_ms:g} ms, {self.mbit_s:g} Mbit/s, {self.loss:.1%} loss"


LOOPBACK = Conditions()
PAPER_BEST = Conditions(18, 256, 0.011)
PAPER_WORST = Conditions(195, 14, 0.011)
CELLULAR = Conditions(300, 0.256, 0.011)


def paper_network(devices: int) -> list[Conditions]:
    """Evenly from the best link to the worst, so the longest delay comes with the least bandwidth."""

    def between(best: float, worst: float, number: int) -> float:
        return best + (worst - best) * number / max(devices - 1, 1)

    return [
        Conditions(
            between(PAPER_BEST.round_trip_ms, PAPER_WORST.round_trip_ms, number),
            between(PAPER_BEST.mbit_s, PAPER_WORST.mbit_s, number),
            PAPER_WORST.loss,
        )
        for number in range(devices)
    ]


class Flow:
    """One direction of one connection."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._window, self._threshold = FIRST_WINDOW, math.inf
        self._free_at = self._arrived_at = self._recovered_at = -math.inf

    def arrival(self, size: int, behind: int, now: float, conditions: Conditions) -> float:
        """When a segment that is written at `now` can be read. `behind` more are waiting to follow it."""
        trip_s = conditions.round_trip_ms / 1000
        wire_s = 8 * (size + HEADER_BYTES) / (conditions.mbit_s * 1e6)
        if now > self._free_at + trip_s + LEAST_TIMEOUT_S:  # an idle sender starts slowly again
            self._window = min(self._window, FIRST_WINDOW)
        sent_at = max(now, self._free_at)
        self._free_at = sent_at + max(wire_s, trip_s / self._window * size / SEGMENT_BYTES)
        arrives_at = sent_at + wire_s + trip_s / 2
        timeout_s = trip_s + LEAST_TIMEOUT_S
        wait_s = trip_s if behind >= DUPLICATES else timeout_s
        while self._rng.random() < conditions.loss:
            arrives_at += wait_s
            self._free_at += wire_s
            wait_s, timeout_s = timeout_s, 2 * timeout_s
            if sent_at >= self._recovered_at:  # losses within one round trip count as one
                self._window = self._threshold = max(self._window / 2, 2.0)
                self._recovered_at = sent_at + trip_s
        if wire_s < trip_s / self._window:  # the window grows only while it is what holds the sender back
            self._window += 1 if self._window < self._threshold else 1 / self._window
        self._arrived_at = max(self._arrived_at, arrives_at)
        return self._arrived_at
