import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_core.errors import ProtocolError
from fleet_core.kernels.packing import pack, packed_size, unpack


def plain_pack(values, bits):
    digits = values.astype(np.uint64)[:, None] >> np.arange(bits, dtype=np.uint64) & 1
    return np.packbits(digits.astype(np.uint8), bitorder="little").tobytes()


def check_round_trip(values, bits):
    data = pack(values, bits)
    assert data == plain_pack(values, bits)
    assert len(data) == packed_size(values.size, bits)
    back = unpack(data, bits, values.size)
    assert back.dtype == np.min_scalar_type(2**bits - 1)
    assert back.flags.writeable
    assert np.array_equal(back, values.astype(np.int64) % 2**bits)


def test_the_first_value_takes_the_lowest_bits():
    assert pack(np.array([0xABC, 0x123, 0xF], np.uint16), 12) == bytes.fromhex("bc3a120f00")


@pytest.mark.parametrize("bits", range(1, 33))
def test_every_width_matches_numpy_around_the_kernels_boundaries(bits):
    values = np.random.default_rng(bits).integers(0, 2**32, 4100, np.uint32)
    for count in (0, 1, 7, 31, 32, 33, 64, 127, 128, 129, 511, 512, 513, 1024, 2047, 2048, 4100):
        check_round_trip(values[:count], bits)


@given(
    st.sampled_from([np.uint8, np.uint16, np.uint32]),
    st.integers(1, 32),
    st.integers(0, 3000),
    st.sampled_from([1, 2, -1]),
)
def test_any_type_and_stride_matches_numpy(dtype, bits, count, stride):
    values = np.random.default_rng(count).integers(0, 2**32, count).astype(dtype)
    check_round_trip(values[1:][::stride], bits)


@pytest.mark.parametrize(("size", "count"), [(0, 3), (4, 3), (6, 3), (5, 2**40), (0, -1)])
def test_a_wrong_length_is_a_protocol_error(size, count):
    with pytest.raises(ProtocolError):
        unpack(bytes(size), 12, count)


@pytest.mark.parametrize("bits", [0, 33])
def test_an_impossible_width_is_refused(bits):
    with pytest.raises(ValueError, match="1 to 32"):
        pack(np.zeros(4, np.uint32), bits)
