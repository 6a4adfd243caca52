"""The coordinator's side of one secure sum. It ends with the survivors' exact sum, or with none."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.protocol.messages import (
    Abandon,
    CohortMessage,
    Debt,
    Relay,
    Reveal,
    Settlement,
    Shares,
    Terms,
    Unmask,
    Upload,
)
from fleet_core.secure_sum import graph, seeds
from fleet_core.secure_sum.debts import cancel
from fleet_core.secure_sum.ring import Ring

ToSeats = list[tuple[int, Relay | Unmask | Abandon]]


class Stage(Enum):
    SHARES = auto()
    UPLOADS = auto()
    REVEALS = auto()
    OVER = auto()


@dataclass(frozen=True)
class Opened:
    survivors: tuple[int, ...]
    vector: Ints
    tallies: Ints


class Collector:
    def __init__(self, job_id: int, cohort: int, terms: Terms, degree: int) -> None:
        self.stage = Stage.SHARES
        self.awaited = set(range(terms.size))
        self.survivors: set[int] = set()
        self.silent: set[int] = set()  # seats that missed a step
        self.suspects: set[int] = set()  # seats whose shares or seeds were not what had been promised
        self.opened: Opened | None = None
        self.debts: list[Debt] = []  # from the last step until the sum is opened
        self.threshold = graph.threshold_for(degree)
        self._address = (job_id, cohort)
        self._terms, self._degree = terms, degree
        self._shares: dict[int, Shares] = {}
        self._reveals: dict[int, Reveal] = {}
        self._ring = Ring(terms)

    def neighbours(self, seat: int) -> list[int]:
        return graph.neighbours_of(seat, self._terms.size, self._degree)

    def receive(self, seat: int, message: CohortMessage) -> None:
        if seat not in self.awaited:
            raise ProtocolError("out of turn")
        match message, self.stage:
            case Shares(), Stage.SHARES:
                if (len(message.sealed), len(message.digests)) != (self._degree, 2 * self._degree + 1):
                    raise ProtocolError("malformed message")
                sizes = {len(message.escrow), len(message.pair_digests)}
                if not all(message.sealed) or sizes != {seeds.SEED_BYTES * self._degree}:
                    raise ProtocolError("malformed message")
                self._shares[seat] = message
            case Upload(), Stage.UPLOADS:
                self._ring.add_packed(message.vector, message.tallies)
                self.survivors.add(seat)
            case Reveal(), Stage.REVEALS:
                if len(message.shares) != self._degree:
                    raise ProtocolError("malformed message")
                self._reveals[seat] = message
            case _:
                raise ProtocolError("out of turn")
        self.awaited.remove(seat)

    def give_up_on(self, seat: int) -> None:
        self.awaited.discard(seat)
        self.silent.add(seat)

    def advance(self, opening: bool = True) -> ToSeats:
        """Closes the current step. Whoever has not answered has dropped out.

        Without `opening`, the last step leaves `debts` for the caller to `open` with.
        """
        late, self.awaited = self.awaited, set()
        self.silent |= late
        if self.stage is Stage.REVEALS:
            self.stage, self.debts = Stage.OVER, [self._debt(dealer) for dealer in self._shares]
            if opening:
                self.open(self.debts)
            return self._abandon(late)
        seats = set(self._shares) if self.stage is Stage.SHARES else self.survivors
        flags = graph.flag_seats(seats, self._terms.size)
        if len(seats) < self._terms.quorum or not graph.connected(flags, self._degree):
            self.stage = Stage.OVER
            return self._abandon(seats | late)
        self.awaited = seats - self.silent
        if self.stage is Stage.SHARES:
            self.stage = Stage.UPLOADS
            return [*self._abandon(late), *((seat, self._relay(seat)) for seat in sorted(self.awaited))]
        self.stage = Stage.REVEALS
        request = Unmask(*self._address, graph.pack_seats(seats, self._terms.size))
        return [*self._abandon(late), *((seat, request) for seat in sorted(self.awaited))]

    def open(self, debts: Iterable[Debt], settlements: Iterable[Settlement] = ()) -> None:
        """Cancels `debts` here. All the others must be in `settlements`."""
        whole = cancel(self._ring, self.threshold, debts, self.suspects)
        for settlement in settlements:
            self.suspects.update(settlement.suspects)
            if settlement.correction:
                self._ring.add_packed(*settlement.correction)
            else:
                whole = False
        self.debts = []
        if whole:
            self.opened = Opened(tuple(sorted(self.survivors)), *self._ring.signed())

    def _abandon(self, seats: set[int]) -> ToSeats:
        return [(seat, Abandon(*self._address)) for seat in sorted(seats)]

    def _place(self, seat: int, among: int) -> int:
        return graph.place_of(seat, among, self._terms.size, self._degree)

    def _relay(self, seat: int) -> Relay:
        shares, size, degree = self._shares, self._terms.size, self._degree
        sealed = [
            shares[dealer].sealed[graph.place_of(seat, dealer, size, degree)] if dealer in shares else b""
            for dealer in self.neighbours(seat)
        ]
        return Relay(*self._address, tuple(sealed))

    def _debt(self, dealer: int) -> Debt:
        dealt, survived = self._shares[dealer], dealer in self.survivors
        if reveal := self._reveals.get(dealer):
            if seeds.digest(reveal.seed) == dealt.digests[0]:
                return Debt(reveal.seed)
            self.suspects.add(dealer)
        digests = dealt.digests[1 if survived else 2 :: 2]
        near = [(at, seat, self._place(dealer, seat)) for at, seat in enumerate(self.neighbours(dealer))]
        shares = tuple(
            (at, seat, self._reveals[seat].shares[there], digests[at])
            for at, seat, there in near
            if seat in self._reveals
        )
        if survived:
            return Debt(b"", dealer, shares, dealt.digests[0])
        partners = tuple(
            (at, seat, seeds.at(self._shares[seat].pair_digests, there))
            for at, seat, there in near
            if seat in self.survivors
        )
        return Debt(b"", dealer, shares, None, dealt.escrow, partners)
