import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fleet_core.kernels.clip import clip, round_within, rounded_norm_bound
from fleet_core.kernels.quantize import round_to_grid

finite = arrays(
    np.float32, st.integers(0, 150), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)
)


def exact_squares(values):
    return sum(Fraction(value) ** 2 for value in values.tolist())


@given(finite, st.floats(0, 1e39))
@example(np.full(70, 3e38, np.float32), 1e-10)
@example(np.full(70, 1, np.float32), 1e-44)
@example(np.float32([1, 1e-9]), 1.0)
def test_clipping_matches_numpy_and_never_passes_the_bound(values, bound):
    before = values.astype(np.float64)
    norm = np.linalg.norm(before)
    assert clip(values, bound) == pytest.approx(norm, rel=1e-12, abs=0)
    assert exact_squares(values) <= Fraction(bound) ** 2
    np.testing.assert_allclose(values, before * (bound / norm if norm > bound else 1), rtol=1e-6, atol=3e-45)


def test_the_bound_holds_where_rounding_errors_all_point_one_way():
    for value in np.random.default_rng(0).uniform(1, 100, 300):
        values = np.full(33, value, np.float32)
        clip(values, 1.0)
        assert 0.99999 < exact_squares(values) <= 1


def test_values_within_the_bound_are_untouched():
    values = np.float32([3, 4])
    assert clip(values, 5.1) == 5
    assert clip(values, math.inf) == 5
    assert values.tolist() == [3, 4]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("at", [0, 60, 99])
def test_non_finite_values_give_a_non_finite_norm_and_zeros(bad, at):
    values = np.ones(100, np.float32)
    values[at] = bad
    assert not math.isfinite(clip(values, 1.0))
    assert not values.any()


def test_an_array_that_cannot_be_clipped_in_place_is_refused():
    for values in (np.ones(4), np.ones(8, np.float32)[::2], np.frombuffer(bytes(16), np.float32)):
        with pytest.raises(ValueError, match="writable"):
            clip(values, 1.0)


def test_the_rounded_bound_by_hand():
    assert rounded_norm_bound(100, 400) == pytest.approx(math.sqrt(100**2 + 100 + 110))
    assert rounded_norm_bound(0, 1) == pytest.approx(math.sqrt(0.75))


def test_the_rounded_bound_is_met_as_often_as_promised_but_not_always():
    values = np.full(10_000, 2.5, np.float32)  # halves have the most variance
    bound = rounded_norm_bound(250, values.size)
    met = np.mean([np.linalg.norm(round_to_grid(values, 1, 9, seed)) <= bound for seed in range(300)])
    assert 1 - math.exp(-0.5) < met < 0.95


def test_conditional_rounding_stays_nearly_unbiased():
    values = np.full(10_000, 2.5, np.float32)
    bound = rounded_norm_bound(250, values.size)
    draws = np.array([round_within(values, 1, 9, bound, seed) for seed in range(50)])
    assert np.linalg.norm(draws, axis=1).max() <= bound
    assert draws.mean() == pytest.approx(2.5, abs=0.005)


def test_the_last_resort_rounds_toward_zero():
    values = np.tile(np.float32([1.9, -1.9]), 50)
    assert np.array_equal(round_within(values, 1, 9, 10.0, 0), np.trunc(values))


@given(
    arrays(np.float32, st.integers(0, 100)),
    st.floats(1e-9, 1e3),
    st.integers(0, 2**30),
    st.floats(0, 1e10),
    st.integers(0, 2**64),
)
@example(np.float32([2**30, 1]), 1.0, 2**30, 2.0**30, 0)
def test_the_integers_norm_is_within_the_bound_for_any_input(values, step, limit, bound, seed):
    rounded = round_within(values, step, limit, bound, seed)
    assert exact_squares(rounded) <= Fraction(bound) ** 2
    assert np.abs(rounded).max(initial=0) <= limit
