import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fleet_core.errors import InputError, ProtocolError
from fleet_core.vertical import intersection, sums
from fleet_core.vertical.ids import check_region, normalize
from fleet_core.vertical.intersection import answerer_for, asker_for

KINDS = ["bgv", "masks"]


def intersect(method, asked, held):
    answerer = answerer_for(method)
    asker = asker_for(method, answerer.key)
    answers = answerer.answer(asker.blind(asked))
    asker.expect(answerer.tags(held))
    return asker.found(answers)


@given(st.lists(st.text("ab1é", max_size=3), max_size=12), st.lists(st.text("ab1é", max_size=3), max_size=12))
def test_the_curve_finds_exactly_the_common_ids(asked, held):
    assert intersect("ec", asked, held) == [one in held for one in asked]


def test_blind_signatures_find_exactly_the_common_ids_among_repeats():
    assert intersect("rsa", ["1", "2", "2", "3"], ["2", "2", "3", "4"]) == [False, True, True, True]


def test_ids_land_on_the_curve_and_never_on_its_twist():
    prime = 2**255 - 19
    for number in range(40):
        u = int.from_bytes(intersection._point(str(number)), "little")
        assert pow(u**3 + 486662 * u**2 + u, (prime - 1) // 2, prime) == 1  # RFC 7748's equation has a root


def test_the_same_id_is_blinded_differently_each_time():
    assert asker_for("ec", b"").blind(["1"]) != asker_for("ec", b"").blind(["1"])


def test_signatures_under_another_key_are_refused():
    asker = asker_for("rsa", answerer_for("rsa").key)
    with pytest.raises(ProtocolError, match="another key"):
        asker.found(answerer_for("rsa").answer(asker.blind(["1"])))
    with pytest.raises(ProtocolError, match="another method"):
        asker_for("rsa", answerer_for("ec").key)


@pytest.mark.parametrize("blinded", [bytes(31), bytes(32)])
def test_malformed_points_are_refused(blinded):
    with pytest.raises(ProtocolError):
        answerer_for("ec").answer(blinded)


@pytest.mark.parametrize(
    "written",
    [
        "+44 20 7946 0958",
        "+44 (0)20 7946 0958",
        "0044-20-7946-0958",
        "020 7946 0958",
        "442079460958",
        "2079460958",
    ],
)
def test_every_spelling_of_a_phone_number_is_one_id(written):
    assert normalize(written, "gb") == "442079460958"


def test_other_ids_stay_apart():
    ids = ["7", "07", "user-1", "user 1", "310150123456789", "+1 202 555 0101", "+1 202 555 0102"]
    assert len({normalize(one, "US") for one in ids}) == len(ids)
    with pytest.raises(InputError, match="two letters"):
        check_region("England")


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(count=st.integers(1, 9000), senders=st.integers(2, 5), seed=st.integers(0, 99))
def test_a_sum_is_exact_up_to_the_ends_of_an_int32(kind, count, senders, seed):
    names, most = [f"s{number}" for number in range(senders)], (2**31 - 1) // senders
    parts = np.random.default_rng(seed).integers(-most, most + 1, (senders, count)).astype(np.int32)
    parts[:, 0] = most if seed % 2 else -most
    keys = sums.deal(kind, names, ["opener"])
    total = sums.add(
        kind, [sums.seal(kind, keys[n], n, part, 3) for n, part in zip(names, parts, strict=True)]
    )
    assert (sums.open_sum(kind, keys["opener"], total, names, count, 3) == parts.sum(axis=0)).all()


def test_bgv_has_room_for_the_noise_of_the_largest_group():
    keys, names = sums.deal("bgv", ["a"], ["opener"]), ["a"] * 256
    part = sums.seal("bgv", keys["a"], "a", np.arange(-50, 50, dtype=np.int32), 0)
    total = sums.add("bgv", [part] * 256)  # the same noise each time, which is the worst case
    assert (sums.open_sum("bgv", keys["opener"], total, names, 100, 0) == 256 * np.arange(-50, 50)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_mismatched_keys_and_missing_parts_are_refused(kind):
    (ours, theirs), zeros = (sums.deal(kind, "ab", "m") for _ in range(2)), np.zeros(64, np.int32)
    first, second = (sums.seal(kind, ours[name], name, zeros, 0) for name in "ab")
    assert not ours["a"].opening and not ours["b"].opening
    assert first.blocks != sums.seal(kind, ours["a"], "a", zeros, 1).blocks
    with pytest.raises(ProtocolError, match="different keys"):
        sums.add(kind, [first, sums.seal(kind, theirs["b"], "b", zeros, 0)])
    with pytest.raises(ProtocolError, match="another key"):
        sums.open_sum(kind, theirs["m"], sums.add(kind, [first, second]), "ab", 64, 0)
    with pytest.raises(ProtocolError, match="not of all"):
        sums.open_sum(kind, ours["m"], first, "ab", 64, 0)
    with pytest.raises(ProtocolError, match="damaged"):
        sums.add(kind, [first, replace(second, blocks=(b"abc",))])
    renamed = replace(theirs["m"], name=ours["m"].name)
    assert sums.open_sum(kind, renamed, sums.add(kind, [first, second]), "ab", 64, 0).all()
