"""The coordinator's side of one secure sum. It ends with the survivors' exact sum, or with none."""

from dataclasses import dataclass
from enum import Enum, auto

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.protocol.messages import (
    Abandon,
    CohortMessage,
    Relay,
    Reveal,
    Shares,
    Terms,
    Unmask,
    Upload,
)
from fleet_core.secure_sum import graph, seeds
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

    def advance(self) -> ToSeats:
        """Closes the current step. Whoever has not answered has dropped out."""
        late, self.awaited = self.awaited, set()
        self.silent |= late
        if self.stage is Stage.REVEALS:
            self.stage, self.opened = Stage.OVER, self._open()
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

    def _open(self) -> Opened | None:
        for dealer in self._shares:
            if dealer in self.survivors:
                seed = self._self_seed(dealer)
                if seed is None:
                    return None
                self._ring.add_mask(seed, negative=True)
            elif not self._cancel_pair_masks(dealer):
                return None
        return Opened(tuple(sorted(self.survivors)), *self._ring.signed())

    def _self_seed(self, dealer: int) -> bytes | None:
        promised = self._shares[dealer].digests[0]
        if dealer in self._reveals:
            if seeds.digest(self._reveals[dealer].seed) == promised:
                return self._reveals[dealer].seed
            self.suspects.add(dealer)
        seed = self._rebuild(dealer, which=0)
        if seed is None or seeds.digest(seed) == promised:
            return seed
        self.suspects.add(dealer)
        return None

    def _cancel_pair_masks(self, dealer: int) -> bool:
        """Adds the masks that a dropped member would have added, if each is the one that its partner used."""
        partners = {seat: at for at, seat in enumerate(self.neighbours(dealer)) if seat in self.survivors}
        seed = self._rebuild(dealer, which=1)
        if seed is None:
            return not partners
        opened, at_odds = seeds.escrowed(self._shares[dealer].escrow, seed), set()
        for seat, place in partners.items():
            pair = seeds.at(opened, place)
            if seeds.digest(pair) != seeds.at(self._shares[seat].pair_digests, self._place(dealer, seat)):
                at_odds.add(seat)
            self._ring.add_mask(pair, negative=seat < dealer)
        if at_odds:  # either side may have lied, but not most partners at once
            self.suspects |= {dealer} if 2 * len(at_odds) > len(partners) else {dealer, *at_odds}
        return not at_odds

    def _rebuild(self, dealer: int, which: int) -> bytes | None:
        """One of a dealer's two seeds, from the revealed shares that match the dealer's digests."""
        true, false = {}, set()
        for place, holder in enumerate(self.neighbours(dealer)):
            if holder in self._reveals:
                share = self._reveals[holder].shares[self._place(dealer, holder)]
                if seeds.digest(share) == self._shares[dealer].digests[1 + 2 * place + which]:
                    true[place] = share
                else:
                    false.add(holder)
        # Either side of a mismatch may have lied. The side that is outnumbered is the likelier.
        self.suspects |= {dealer} if len(false) > len(true) else false
        threshold = graph.threshold_for(self._degree)
        return seeds.rebuild(dict(list(true.items())[:threshold])) if len(true) >= threshold else None
