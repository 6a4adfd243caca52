"""What workers save the coordinator when it opens one sum: `python -m hwtests.studies.workers`.

The members are real. The errands travel in memory in signed frames, so MQTT and TLS are not counted.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from coordinator.cluster.dispatch import WORKERS
from coordinator.cluster.worker import WorkerEndpoint
from coordinator.rounds.fleet import Fleet
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.kernels.warm import warm_up
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.secure_sum.collector import Collector
from fleet_core.secure_sum.graph import degree_for
from fleet_core.secure_sum.member import Member

CASES = ((1000, 10_000, 0.0), (1000, 10_000, 0.1), (1000, 100_000, 0.1))  # members, weights, share that drops


def answered(terms: m.Terms, gone: set[int]) -> Collector:
    """A sum of ones, with every answer in."""
    members, collector = [Member() for _ in range(terms.size)], Collector(1, 1, terms, degree_for(terms.size))
    for seat, member in enumerate(members):
        near = tuple(members[other].keys for other in collector.neighbours(seat))
        collector.receive(seat, member.share(m.Ticket(1, 1, None, 0, terms, seat, member.keys.mask, near, 1)))
    ones = np.ones(terms.count, np.int32)
    for _ in range(2):
        for seat, asked in collector.advance():
            if isinstance(asked, m.Relay) and seat not in gone:
                collector.receive(seat, members[seat].mask(asked, ones, ones[:0]))
            elif isinstance(asked, m.Unmask):
                collector.receive(seat, members[seat].reveal(asked))
    return collector


def coordinator_ms(collector: Collector, terms: m.Terms, workers: int) -> float:
    """CPU time from the last answer to the open sum."""
    identity, fleet, spent = Identity("study", COORDINATOR), Fleet(), [0.0]
    staff = [Identity("study", f"w{number}") for number in range(workers)]
    fleet.tags = {one.name: (WORKERS,) for one in staff}
    hub = Endpoint(identity, {one.name: one.public_key for one in staff}, fleet)
    spokes = {one.name: WorkerEndpoint(one, identity.public_key) for one in staff}

    @contextmanager
    def timed() -> Iterator[None]:
        began = time.process_time()
        yield
        spent[0] += time.process_time() - began

    def turn() -> None:
        with timed():
            down = hub.poll(0)
        for name, frame in down:
            spokes[name].receive(COORDINATOR, frame, 0)
        up = [(name, frame) for name, spoke in spokes.items() for _, frame in spoke.poll(0)]
        with timed():
            for name, frame in up:
                hub.receive(name, frame, 0)

    for _ in range(4):
        turn()
    spent[0], opened_at = 0.0, list[Any]()
    with timed():
        collector.advance(opening=False)
        fleet.dispatch.open(collector, terms, opened_at.append, 0)
    while not opened_at:
        turn()
    assert collector.opened and (collector.opened.vector == len(collector.survivors)).all()
    assert all(spoke.worker.errands for spoke in spokes.values())
    return 1000 * spent[0]


def main() -> None:
    warm_up()
    lines = ["| Members | Weights | Dropped out | Alone | With 4 workers |", "|---|---|---|---|---|"]
    for size, count, share in CASES:
        terms = m.Terms(size, 2 * size // 3, 0, count=count, bits=20)
        gone = np.random.default_rng(0).choice(size, round(share * size), replace=False)
        alone, helped = (coordinator_ms(answered(terms, set(gone.tolist())), terms, n) for n in (0, 4))
        lines.append(f"| {size:,} | {count:,} | {share:.0%} | {alone:.0f} ms | {helped:.0f} ms |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
