"""A device's side of one secure sum: share, mask, reveal. Each happens at most once, and in that order.

Bonawitz et al. agree two keys with each neighbour, as the private key behind the masks is given up if its owner
drops out. Here that key is never shared. The pair seeds themselves lie with the coordinator, encrypted under an
escrow seed, which is shared in its place. A dropout gives away the same seeds, for half the agreements.
"""

import struct
from enum import Enum, auto

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.protocol.messages import Keys, Relay, Reveal, Shares, Ticket, Unmask, Upload
from fleet_core.secure_sum import graph, seeds
from fleet_core.secure_sum.ring import Ring

_NONCE = struct.Struct(">QQQ")


class Stage(Enum):
    FRESH = auto()
    SHARED = auto()
    UPLOADED = auto()
    SPENT = auto()


class Member:
    """Its secrets live in memory only. A device that restarts has dropped out, and cannot answer twice."""

    ticket: Ticket

    def __init__(self) -> None:
        self._self_seed = seeds.new_seed()
        self._key = X25519PrivateKey.generate()
        self.keys = Keys(self._key.public_key().public_bytes_raw())
        self.stage = Stage.FRESH
        self._neighbours: list[int] = []
        self._agreed: list[tuple[bytes, bytes]] = []  # with each neighbour: the pair seed and the sealing key
        self._held: dict[int, bytes] = {}  # both shares of each neighbour still in; empty if unreadable

    def share(self, ticket: Ticket) -> Shares:
        self._advance(Stage.FRESH, Stage.SPENT)
        self.ticket = ticket
        size, degree = ticket.terms.size, len(ticket.neighbours)
        if not (2 <= degree == graph.degree_for(size, degree) and ticket.seat < size):
            raise ProtocolError("malformed message")
        self._neighbours = graph.neighbours_of(ticket.seat, size, degree)
        secrets = [seeds.agree(self._key, keys.mask) for keys in ticket.neighbours]
        if len(set(secrets)) < degree:  # a copy of a neighbour's key would cancel the mask shared with it
            raise ProtocolError("two neighbours have one key")
        self._agreed = [(seeds.pair_seed(secret), seeds.derive(secret, b"seal")) for secret in secrets]
        escrow_seed, nonce = seeds.new_seed(), self._nonce(ticket.seat)
        of_self = seeds.split(self._self_seed, degree, graph.threshold_for(degree))
        of_escrow = seeds.split(escrow_seed, degree, graph.threshold_for(degree))
        sealed, digests = [], [seeds.digest(self._self_seed)]
        for (_, seal), self_share, escrow_share in zip(self._agreed, of_self, of_escrow, strict=True):
            sealed.append(AESGCM(seal).encrypt(nonce, self_share + escrow_share, None))
            digests += [seeds.digest(self_share), seeds.digest(escrow_share)]
        pairs = [seed for seed, _ in self._agreed]
        escrow = seeds.escrowed(b"".join(pairs), escrow_seed), b"".join(map(seeds.digest, pairs))
        self.stage = Stage.SHARED
        return Shares(ticket.job_id, ticket.cohort, tuple(sealed), tuple(digests), *escrow)

    def mask(self, relay: Relay, vector: Ints, tallies: Ints) -> Upload:
        self._advance(Stage.SHARED, Stage.SPENT)
        ticket, degree = self.ticket, len(self._neighbours)
        least = min(graph.threshold_for(degree), ticket.terms.quorum - 1)
        if len(relay.sealed) != degree or sum(map(bool, relay.sealed)) < least:
            raise ProtocolError("too few neighbours to hide among")
        ring = Ring(ticket.terms)
        ring.add(vector, tallies)
        ring.add_mask(self._self_seed, negative=False)
        for seat, (seed, seal), sealed in zip(self._neighbours, self._agreed, relay.sealed, strict=True):
            if sealed:
                ring.add_mask(seed, negative=seat < ticket.seat)
                try:
                    self._held[seat] = AESGCM(seal).decrypt(self._nonce(seat), sealed, None)
                except InvalidTag:
                    self._held[seat] = b""
        self.stage, self._agreed = Stage.UPLOADED, []
        return Upload(ticket.job_id, ticket.cohort, *ring.packed())

    def reveal(self, request: Unmask) -> Reveal:
        self._advance(Stage.UPLOADED, Stage.SPENT)
        ticket, terms = self.ticket, self.ticket.terms
        survivors = graph.unpack_seats(request.survivors, terms.size)
        if not survivors[ticket.seat] or np.count_nonzero(survivors) < terms.quorum:
            raise ProtocolError("too few survivors to unmask")
        survived = dict(zip(self._neighbours, survivors[self._neighbours].tolist(), strict=True))
        unheard = any(survived[seat] for seat in survived.keys() - self._held.keys())
        if unheard or not graph.connected(survivors, len(survived)):
            raise ProtocolError("survivors are not tied together")
        shares = []
        for seat in self._neighbours:
            start = 0 if survived[seat] else seeds.SEED_BYTES
            shares.append(self._held.get(seat, b"")[start : start + seeds.SEED_BYTES])
        # The shares would rebuild the self seed anyway; sending it spares the coordinator that work.
        return Reveal(ticket.job_id, ticket.cohort, self._self_seed, tuple(shares))

    def _advance(self, expected: Stage, stage: Stage) -> None:
        if self.stage is not expected:
            raise ProtocolError("out of turn")
        self.stage = stage

    def _nonce(self, dealer: int) -> bytes:
        """A pair's key seals one message each way."""
        return _NONCE.pack(self.ticket.job_id, self.ticket.cohort, dealer)
