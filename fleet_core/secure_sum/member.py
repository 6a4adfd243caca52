"""A device's side of one secure sum: share, mask, reveal. Each happens at most once, and in that order."""

from enum import Enum, auto

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.protocol.messages import Keys, Relay, Reveal, Shares, Ticket, Unmask, Upload
from fleet_core.secure_sum import graph, seeds
from fleet_core.secure_sum.ring import Ring


class Stage(Enum):
    FRESH = auto()
    SHARED = auto()
    UPLOADED = auto()
    SPENT = auto()


class Member:
    """Its secrets live in memory only. A device that restarts has dropped out, and cannot answer twice."""

    ticket: Ticket

    def __init__(self) -> None:
        self._self_seed, self._mask_seed = seeds.new_seed(), seeds.new_seed()
        self._mask_key = seeds.private_key(self._mask_seed)
        self._seal_key = seeds.private_key(seeds.new_seed())
        self.keys = Keys(*(key.public_key().public_bytes_raw() for key in (self._mask_key, self._seal_key)))
        self.stage = Stage.FRESH
        self._neighbours: list[int] = []
        self._seals: list[AESGCM | None] = []
        self._held: dict[
            int, bytes
        ] = {}  # by seat, both shares of each neighbour still in; empty if unreadable

    def share(self, ticket: Ticket) -> Shares:
        self._advance(Stage.FRESH, Stage.SHARED)
        self.ticket = ticket
        size, degree = ticket.terms.size, len(ticket.neighbours)
        if not (2 <= degree == graph.degree_for(size, degree) and ticket.seat < size):
            self.stage = Stage.SPENT
            raise ProtocolError("malformed message")
        self._neighbours = graph.neighbours_of(ticket.seat, size, degree)
        self._seals = [self._seal_with(keys) for keys in ticket.neighbours]
        of_self = seeds.split(self._self_seed, degree, graph.threshold_for(degree))
        of_mask = seeds.split(self._mask_seed, degree, graph.threshold_for(degree))
        sealed, digests = [], [seeds.digest(self._self_seed)]
        for seal, self_share, mask_share in zip(self._seals, of_self, of_mask, strict=True):
            sealed.append(
                seal.encrypt(self._nonce(ticket.seat), self_share + mask_share, None) if seal else b"\0"
            )
            digests += [seeds.digest(self_share), seeds.digest(mask_share)]
        return Shares(ticket.job_id, ticket.cohort, tuple(sealed), tuple(digests))

    def mask(self, relay: Relay, vector: Ints, tallies: Ints) -> Upload:
        self._advance(Stage.SHARED, Stage.SPENT)
        ticket, degree = self.ticket, len(self._neighbours)
        least = min(graph.threshold_for(degree), ticket.terms.quorum - 1)
        if len(relay.sealed) != degree or sum(map(bool, relay.sealed)) < least:
            raise ProtocolError("too few neighbours to hide among")
        ring = Ring(ticket.terms)
        ring.add(vector, tallies)
        ring.add_mask(self._self_seed, negative=False)
        for seat, keys, seal, sealed in zip(
            self._neighbours, ticket.neighbours, self._seals, relay.sealed, strict=True
        ):
            if sealed:
                ring.add_mask(seeds.agree(self._mask_key, keys.mask), negative=seat < ticket.seat)
                try:
                    self._held[seat] = seal.decrypt(self._nonce(seat), sealed, None) if seal else b""
                except InvalidTag:
                    self._held[seat] = b""
        self.stage = Stage.UPLOADED
        return Upload(ticket.job_id, ticket.cohort, *ring.packed())

    def reveal(self, request: Unmask) -> Reveal:
        self._advance(Stage.UPLOADED, Stage.SPENT)
        ticket, terms = self.ticket, self.ticket.terms
        survivors = graph.unpack_seats(request.survivors, terms.size)
        if ticket.seat not in survivors or len(survivors) < terms.quorum:
            raise ProtocolError("too few survivors to unmask")
        absent = set(self._neighbours) - self._held.keys()
        if absent & survivors or not graph.connected(survivors, terms.size, len(self._neighbours)):
            raise ProtocolError("survivors are not tied together")
        shares = []
        for seat in self._neighbours:
            start = 0 if seat in survivors else seeds.SEED_BYTES
            shares.append(self._held.get(seat, b"")[start : start + seeds.SEED_BYTES])
        # The shares would rebuild the self seed anyway; sending it spares the coordinator that work.
        return Reveal(ticket.job_id, ticket.cohort, self._self_seed, tuple(shares))

    def _advance(self, expected: Stage, stage: Stage) -> None:
        if self.stage is not expected:
            raise ProtocolError("out of turn")
        self.stage = stage

    def _seal_with(self, keys: Keys) -> AESGCM | None:
        try:
            return AESGCM(seeds.derive(seeds.agree(self._seal_key, keys.seal), b"seal"))
        except ProtocolError:
            return None

    def _nonce(self, dealer: int) -> bytes:
        """A pair's key seals one message each way."""
        return b"".join(number.to_bytes(8) for number in (self.ticket.job_id, self.ticket.cohort, dealer))
