import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fleet_core.errors import ProtocolError
from fleet_core.kernels.packing import unpack
from fleet_core.kernels.quantize import dequantize, quantize, quantized_size, round_to_grid

vectors = arrays(np.float32, st.integers(0, 400), elements=st.floats(-(2.0**127), 2.0**127, width=32))
seeds = st.integers(0, 2**64)


def plain_scales(values):
    """Each block's peak, rounded up to 8 significant bits."""
    peaks = np.abs(np.pad(values, (0, -values.size % 64))).reshape(-1, 64).max(axis=1).astype(np.float64)
    mantissa, exponent = np.frexp(peaks)
    return np.where(peaks > 0, np.maximum(np.ldexp(np.ceil(mantissa * 256) / 256, exponent), 2.0**-95), 0)


def check_format(values, bits, seed):
    data = quantize(values, bits, seed)
    scales = plain_scales(values)
    assert len(data) == quantized_size(values.size, bits)
    assert data[: 2 * scales.size] == scales.astype("<f4").view("<u2")[1::2].tobytes()
    scale, half = scales.repeat(64)[: values.size], (2**bits - 1) / 2
    levels = (unpack(data[2 * scales.size :], bits, values.size) - half) * scale / half
    assert (np.abs(levels - values) <= scale / half + 1e-6 * scale).all()
    np.testing.assert_allclose(dequantize(data, bits, values.size), levels, rtol=1e-6)


@given(vectors, st.integers(2, 16), seeds)
def test_each_value_goes_to_a_neighbouring_level_of_its_block(values, bits, seed):
    check_format(values, bits, seed)


@pytest.mark.parametrize("bits", [3, 8, 13])
def test_a_vector_of_several_chunks_keeps_the_format(bits):
    check_format(np.random.default_rng(0).standard_cauchy(600_001).astype(np.float32), bits, seed=1)


@pytest.mark.parametrize("bits", [2, 9, 16])
def test_values_at_the_scale_never_wrap_around(bits):
    check_format(np.tile(np.float32([1.5, -1.5]), 1 << 18), bits, seed=0)


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
def test_quantization_is_unbiased_over_seeds(bits):
    values, draws = np.random.default_rng(0).standard_normal(100, np.float32), 2000
    mean = np.mean([dequantize(quantize(values, bits, s), bits, 100) for s in range(draws)], 0, np.float64)
    steps = 2 * plain_scales(values).repeat(64)[:100] / (2**bits - 1)
    assert np.abs((mean - values) / steps).max() < 4.5 * 0.5 / np.sqrt(draws)


@pytest.mark.parametrize(
    "rounder",
    [
        lambda x, seed: dequantize(quantize(x, 2, seed), 2, x.size),
        lambda x, seed: round_to_grid(x, 1.0, 9, seed),
    ],
    ids=["quantize", "round_to_grid"],
)
def test_errors_are_uncorrelated_between_positions_and_between_seeds(rounder):
    values = np.full(1 << 20, 0.7, np.float32)
    values[::64] = 1
    errors = [rounder(values, seed) - values for seed in (0, 1)]
    first, second = (error / error.std() for error in errors)
    spectrum = np.fft.rfft(first.astype(np.float64))
    for products in (spectrum * np.fft.rfft(second).conj(), np.abs(spectrum) ** 2 - values.size):
        assert np.abs(np.fft.irfft(products)).max() < 8 * np.sqrt(values.size)


def test_error_feedback_converges_at_two_bits_even_with_heavy_tails():
    target = np.random.default_rng(0).standard_cauchy(1000).astype(np.float32)
    held = np.zeros_like(target)
    for seed in range(40):
        held += dequantize(quantize(target - held, 2, seed), 2, target.size)
    assert np.abs(held - target).max() < 1e-6 * np.abs(target).max()


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf, 3.4e38])
@pytest.mark.parametrize("at", [0, 99])
def test_values_with_no_finite_scale_are_refused(bad, at):
    values = np.ones(100, np.float32)
    values[at] = bad
    with pytest.raises(ValueError, match="cannot quantize"):
        quantize(values, 4, 0)


@pytest.mark.parametrize("scale", [np.nan, np.inf, -1.0])
def test_a_bad_scale_is_a_protocol_error(scale):
    with pytest.raises(ProtocolError, match="scale"):
        dequantize(np.float32(scale).tobytes()[2:] + bytes(32), 4, 64)


@pytest.mark.parametrize("size", [0, 33, 35])
def test_a_wrong_length_is_a_protocol_error(size):
    with pytest.raises(ProtocolError, match="take 34 bytes"):
        dequantize(bytes(size), 4, 64)


@pytest.mark.parametrize("bits", range(2, 17))
def test_the_largest_scale_decodes_to_finite_values(bits):
    assert np.isfinite(dequantize(b"\x7f\x7f" + b"\xff" * 8 * bits, bits, 64)).all()


@given(arrays(np.float32, st.integers(0, 70)), st.integers(-40, 10), st.integers(0, 2**30), seeds)
def test_grid_rounding_picks_a_neighbour_within_the_limit(values, exponent, limit, seed):
    steps = np.nan_to_num(values).astype(np.float64) / 2.0**exponent
    steps = steps.clip(-limit, limit)
    rounded = round_to_grid(values, 2.0**exponent, limit, seed)
    assert rounded.dtype == np.int32
    assert ((np.floor(steps) <= rounded) & (rounded <= np.ceil(steps))).all()


@pytest.mark.parametrize("value", [0.001, -0.26, 7.5, 3e8])
def test_grid_rounding_is_unbiased(value):
    values = np.full(1_000_003, value, np.float32)
    assert round_to_grid(values, 0.7, 2**30, 0).mean() == pytest.approx(
        float(values[0]) / 0.7, abs=2e-3, rel=0
    )


@pytest.mark.parametrize(("step", "limit"), [(0, 1), (np.nan, 1), (np.inf, 1), (1, -1), (1, 2**30 + 1)])
def test_an_impossible_grid_is_refused(step, limit):
    with pytest.raises(ValueError, match="step"):
        round_to_grid(np.ones(3, np.float32), step, limit, 0)
