import numpy as np
import pytest
import shamirs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.sparse.csgraph import connected_components
from scipy.stats import chisquare

from fleet_core.errors import ProtocolError
from fleet_core.kernels.packing import unpack
from fleet_core.protocol.messages import Relay, Terms, Ticket, Unmask
from fleet_core.secure_sum import graph, seeds
from fleet_core.secure_sum.collector import Collector, Stage
from fleet_core.secure_sum.member import Member


class Sum:
    """Members wired to a collector. `alter(seat, message)` may change a member's message, or drop it."""

    def __init__(self, size, degree=None, bits=12, count=40, seed=0):
        rng = np.random.default_rng(seed)
        limit = (2 ** (bits - 1) - 1) // size
        self.terms = Terms(size, max(3, -(-2 * size // 3)), tallies=2, count=count, bits=bits)
        self.vectors = rng.integers(-limit, limit, (size, count), np.int32, endpoint=True)
        self.tallies = rng.integers(-256, 256, (size, 2), np.int32)
        self.members = [Member() for _ in range(size)]
        keys = [member.keys for member in self.members]
        self.collector = Collector(1, 1, self.terms, graph.degree_for(size, degree))
        self.tickets = [
            Ticket(1, 1, None, 0, self.terms, seat, keys[seat].mask, tuple(keys[n] for n in near), 1.0)
            for seat, near in enumerate(map(self.collector.neighbours, range(size)))
        ]
        self.sent = []

    def answer(self, seat, message):
        member = self.members[seat]
        match message:
            case Ticket():
                return member.share(message)
            case Relay():
                return member.mask(message, self.vectors[seat], self.tallies[seat])
            case Unmask():
                return member.reveal(message)

    def run(self, alter=lambda seat, message: message, until=Stage.OVER):
        requests = list(enumerate(self.tickets))
        while self.collector.stage is not until:
            for seat, request in requests:
                try:
                    if (reply := self.answer(seat, request)) and (reply := alter(seat, reply)):
                        self.sent.append((seat, reply))
                        self.collector.receive(seat, reply)
                except ProtocolError:
                    pass
            requests = self.collector.advance()
        self.requests = dict(requests)
        return self.collector.opened

    def assert_exact(self, survivors):
        opened = self.collector.opened
        assert list(opened.survivors) == survivors
        np.testing.assert_array_equal(opened.vector, self.vectors[survivors].sum(axis=0))
        np.testing.assert_array_equal(opened.tallies, self.tallies[survivors].sum(axis=0))


def named(message):
    return type(message).__name__


def dropping(steps):
    return lambda seat, message: None if steps.get(seat) == named(message) else message


def random_dropouts(size, seed):
    rng = np.random.default_rng(seed)
    leavers = rng.choice(size, round(0.3 * size), replace=False).tolist()
    return {seat: str(rng.choice(["Shares", "Upload", "Reveal"])) for seat in leavers}


@given(st.integers(3, 24), st.sampled_from([None, 4, 10]), st.integers(6, 32), st.integers(0, 2**32))
@settings(max_examples=80)
def test_with_30_percent_dropping_out_the_sum_is_exact_or_abandoned(size, degree, bits, seed):
    total, steps = Sum(size, degree, bits, seed=seed), random_dropouts(size, seed)
    if total.run(dropping(steps)):
        uploaded = [seat for seat, message in total.sent if named(message) == "Upload"]
        assert not {seat for seat, step in steps.items() if step != "Reveal"} & set(uploaded)
        total.assert_exact(uploaded)


@pytest.mark.parametrize("size", [4, 7, 10, 20, 100])
def test_default_cohorts_survive_30_percent_dropping_out(size):
    total, steps = Sum(size, seed=size), random_dropouts(size, size)
    total.run(dropping(steps))
    total.assert_exact([seat for seat in range(size) if steps.get(seat, "Reveal") == "Reveal"])
    assert total.collector.silent == set(steps)


@pytest.mark.parametrize("step", ["Shares", "Upload", "Reveal"])
def test_a_cohort_of_four_survives_one_dropping_out_at_any_step(step):
    total = Sum(4)
    total.run(dropping({0: step}))
    total.assert_exact([0, 1, 2, 3] if step == "Reveal" else [1, 2, 3])


def test_an_upload_looks_uniform_even_for_a_constant_vector():
    total = Sum(3, bits=6, count=20_000)
    total.vectors[:] = 1
    total.run()
    for upload in [message for _, message in total.sent if named(message) == "Upload"]:
        assert chisquare(np.bincount(unpack(upload.vector, 6, 20_000), minlength=64)).pvalue > 1e-7


def test_a_cohort_of_three_with_one_gone_reveals_nothing():
    total = Sum(3)
    assert total.run(dropping({0: "Upload"})) is None
    assert "Reveal" not in {named(message) for _, message in total.sent}


def test_a_member_refuses_to_unmask_below_the_quorum():
    total = Sum(6)
    total.run(until=Stage.REVEALS)
    with pytest.raises(ProtocolError, match="too few survivors"):
        total.members[0].reveal(Unmask(1, 1, graph.pack_seats({0, 1, 2}, 6)))


def test_a_member_answers_one_unmasking_only():
    total = Sum(6)
    total.run()
    with pytest.raises(ProtocolError, match="out of turn"):
        total.members[0].reveal(Unmask(1, 1, graph.pack_seats({0, 1, 2, 3, 4}, 6)))


def test_a_member_refuses_survivors_that_fall_into_two_parts():
    total = Sum(12, degree=4)
    total.run(until=Stage.REVEALS)
    with pytest.raises(ProtocolError, match="not tied together"):
        total.members[0].reveal(Unmask(1, 1, graph.pack_seats({0, 1, 2, 3, 6, 7, 8, 9}, 12)))


def test_a_member_will_not_upload_with_no_neighbours_to_hide_among():
    total = Sum(4)
    total.run(until=Stage.UPLOADS)
    with pytest.raises(ProtocolError, match="too few neighbours"):
        total.answer(0, Relay(1, 1, (b"", b"", b"")))


@pytest.mark.parametrize("ignored_bit", [0, 0x80])
def test_a_member_refuses_a_neighbour_that_copied_anothers_key(ignored_bit):
    """The middle seat would add and subtract one mask. X25519 ignores a key's top bit (RFC 7748)."""
    total = Sum(3)
    honest = total.members[0].keys
    copy = replace(honest, mask=honest.mask[:-1] + bytes([honest.mask[-1] ^ ignored_bit]))
    with pytest.raises(ProtocolError, match="one key"):
        total.answer(1, replace(total.tickets[1], neighbours=(honest, copy)))


def test_no_seed_that_a_dropout_gives_away_unseals_a_share():
    total = Sum(5)
    total.run(dropping({0: "Upload"}))
    dealt, revealed = ({s: m for s, m in total.sent if named(m) == kind} for kind in ("Shares", "Reveal"))
    escrow_seed = seeds.rebuild({seat - 1: reveal.shares[0] for seat, reveal in revealed.items()})
    pair = seeds.at(seeds.escrowed(dealt[0].escrow, escrow_seed), 0)
    assert seeds.digest(pair) == seeds.at(dealt[1].pair_digests, 0)
    nonce, sealed = total.members[1]._nonce(1), dealt[1].sealed[0]  # seat 1's shares, for the dropout
    agreed = seeds.agree(total.members[0]._key, total.members[1].keys.mask)
    assert len(AESGCM(seeds.derive(agreed, b"seal")).decrypt(nonce, sealed, None)) == 32
    for known in (escrow_seed, pair, revealed[1].seed):
        for key in (known, seeds.derive(known, b"seal")):
            with pytest.raises(InvalidTag):
                AESGCM(key).decrypt(nonce, sealed, None)


def test_a_false_revealed_share_is_left_out_and_its_holder_named():
    def alter(seat, message):
        if (seat, named(message)) == (1, "Reveal"):
            return replace(message, shares=(bytes(16),) * len(message.shares))
        return dropping({0: "Upload"})(seat, message)

    total = Sum(7)
    total.run(alter)
    total.assert_exact([1, 2, 3, 4, 5, 6])
    assert total.collector.suspects == {1}


def test_a_false_revealed_seed_is_rebuilt_from_shares():
    total = Sum(5)
    total.run(lambda seat, m: replace(m, seed=bytes(16)) if (seat, named(m)) == (2, "Reveal") else m)
    total.assert_exact([0, 1, 2, 3, 4])
    assert total.collector.suspects == {2}


def test_a_dealer_of_false_shares_who_then_leaves_is_named_and_the_sum_abandoned():
    def alter(seat, message):
        if (seat, named(message)) == (0, "Shares"):
            return replace(message, sealed=(bytes(48),) * 4)
        return dropping({0: "Upload"})(seat, message)

    total = Sum(5)
    assert total.run(alter) is None
    assert total.collector.suspects == {0}


@pytest.mark.parametrize(
    ("liar", "field", "places", "suspects"),
    [(0, "escrow", 4, {0}), (0, "escrow", 1, {0, 1}), (3, "pair_digests", 4, {0, 3})],
)
def test_a_false_pair_seed_never_gives_a_wrong_sum(liar, field, places, suspects):
    def alter(seat, message):
        if (seat, named(message)) == (liar, "Shares"):
            return replace(message, **{field: bytes(16 * places) + getattr(message, field)[16 * places :]})
        return dropping({0: "Upload"})(seat, message)

    total = Sum(5)
    assert total.run(alter) is None
    assert total.collector.suspects == suspects


def test_all_that_the_coordinator_holds_opens_no_pair_seed_of_two_survivors():
    total = Sum(7)
    total.run(dropping({0: "Upload"}))
    dealt, revealed = ({s: m for s, m in total.sent if named(m) == kind} for kind in ("Shares", "Reveal"))

    def opens(dealer):
        """How many of its pair seeds the shares that were revealed about a dealer unlock."""
        holders = [seat for seat in revealed if seat != dealer]
        shares = {seat - (seat > dealer): revealed[seat].shares[dealer - (dealer > seat)] for seat in holders}
        pairs = seeds.escrowed(dealt[dealer].escrow, seeds.rebuild(shares))
        return sum(seeds.digest(seeds.at(pairs, place)) in dealt[dealer].pair_digests for place in range(6))

    assert [opens(dealer) for dealer in range(7)] == [6, 0, 0, 0, 0, 0, 0]


@given(st.dictionaries(st.integers(0, 60), st.integers(0, seeds.PRIME - 1), min_size=2, max_size=6))
@settings(max_examples=25)
def test_rebuilding_agrees_with_the_library(points):
    expected = shamirs.interpolate([shamirs.share(x + 1, y) for x, y in points.items()], seeds.PRIME)
    assert seeds.rebuild({x: y.to_bytes(16) for x, y in points.items()}) == expected.to_bytes(16)


def test_an_upload_of_the_wrong_length_counts_as_dropping_out():
    total = Sum(5)
    total.run(lambda seat, m: replace(m, vector=m.vector[:-1]) if (seat, named(m)) == (4, "Upload") else m)
    total.assert_exact([0, 1, 2, 3])


def test_a_share_below_the_threshold_does_not_give_the_seed():
    seed = seeds.new_seed()
    shares = dict(enumerate(seeds.split(seed, 5, 3)))
    assert seeds.rebuild({place: shares[place] for place in (4, 0, 2)}) == seed
    assert seeds.rebuild({place: shares[place] for place in (4, 0)}) != seed


@given(st.integers(3, 30), st.integers(2, 12), st.data())
def test_connectedness_agrees_with_a_graph_search(size, wanted, data):
    degree = graph.degree_for(size, wanted)
    seats = sorted(data.draw(st.sets(st.integers(0, size - 1), min_size=1)))
    links = np.array([[b in graph.neighbours_of(a, size, degree) for b in seats] for a in seats])
    assert (links == links.T).all()
    parts = connected_components(links)[0]
    assert graph.connected(graph.flag_seats(set(seats), size), degree) == (parts == 1)
    for seat in seats:
        near = graph.neighbours_of(seat, size, degree)
        assert [graph.place_of(other, seat, size, degree) for other in near] == list(range(degree))
