import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fleet_core.kernels.robust import median, trimmed_mean


@pytest.mark.parametrize("n", [*range(1, 35), 100, 257, 1000, 3001])
def test_the_median_matches_numpy(n):
    rows = np.random.default_rng(n).standard_normal((n, 131), np.float32)
    assert np.array_equal(median(rows), np.median(rows, axis=0))


@given(arrays(np.float32, st.tuples(st.integers(1, 40), st.integers(0, 140))), st.data())
def test_the_trimmed_mean_matches_numpy_for_any_floats(rows, data):
    trim = data.draw(st.integers(0, (len(rows) - 1) // 2))
    with np.errstate(invalid="ignore"):
        middle = np.sort(rows, axis=0)[trim : len(rows) - trim].astype(np.float64)
        expected = sum(middle) / len(middle)
    np.testing.assert_allclose(trimmed_mean(rows, trim), expected, rtol=1e-6, atol=2e-45)


@pytest.mark.parametrize("trim", [0, 1, 5, 20, 49])
def test_the_trimmed_mean_matches_numpy_on_a_strided_view(trim):
    rows = np.random.default_rng(0).standard_normal((200, 100), np.float32).T
    expected = np.sort(rows, axis=0)[trim : 100 - trim].mean(axis=0, dtype=np.float64)
    np.testing.assert_allclose(trimmed_mean(rows, trim), expected, rtol=1e-6)


def test_a_minority_of_non_finite_rows_is_outvoted():
    rows = np.float32([np.nan, 1, -np.nan, 2, -np.inf, 3, 4])[:, None].repeat(70, axis=1)
    assert (median(rows) == 3).all()
    assert (trimmed_mean(rows, 2) == 3).all()


@pytest.mark.parametrize(("shape", "trim"), [((0, 3), 0), ((4, 3), 2), ((4, 3), -1), ((4,), 0)])
def test_trimming_everything_is_refused(shape, trim):
    with pytest.raises(ValueError, match="cannot trim"):
        trimmed_mean(np.zeros(shape, np.float32), trim)
