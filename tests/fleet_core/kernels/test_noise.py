from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fleet_core.kernels import noise
from fleet_core.kernels.noise import add_noise
from fleet_core.kernels.stream import KeyStream

KEY = bytes(32)
SIGMAS = [0.5, 0.9, 2, 19.7, 80, 80.1, 500, 1300, 1e5, 1e7]


def draw(sigma, count=4_000_000):
    values = np.zeros(count, np.int32)
    add_noise(values, sigma, KeyStream(KEY))
    return values


def exact_cdf(points, sigma):
    if sigma > 1e4:  # The midpoint rule is then right to about 1 / sigma**2.
        return stats.norm.cdf((points + 0.5) / sigma)
    support = np.arange(-int(15 * sigma) - 1, int(15 * sigma) + 2)
    weights = np.exp(-0.5 * (support / sigma) ** 2)
    return (weights.cumsum() / weights.sum())[points - support[0]]


def goodness_of_fit(values, sigma):
    """The chi-square p-value over up to 2,000 bins, which are single integers when sigma is small."""
    edges = np.unique(np.floor(np.linspace(-4 * sigma, 4 * sigma - 1, 2000)).astype(np.int64))
    expected = np.diff(exact_cdf(edges, sigma), prepend=0, append=1) * values.size
    seen = np.diff(np.sort(values).searchsorted(edges, "right"), prepend=0, append=values.size)
    return stats.chisquare(seen, expected).pvalue


def edges_of(table):
    return [high << 64 | low for high, low in zip(table.high.tolist(), table.low.tolist(), strict=True)]


@pytest.mark.parametrize("sigma", SIGMAS)
def test_draws_follow_the_discrete_gaussian_and_not_one_a_percent_wider(sigma):
    values = draw(sigma)
    assert goodness_of_fit(values, sigma) > 1e-3
    assert goodness_of_fit(values, 1.01 * sigma) < 1e-6


def test_the_distribution_test_rejects_a_rounded_continuous_gaussian():
    assert goodness_of_fit(np.random.default_rng(0).normal(0, 2, 1_000_000).round(), 2) < 1e-6


@pytest.mark.parametrize("sigma", [2, 80, 500])
def test_both_tails_have_their_weight_beyond_the_lookup_table(sigma):
    values, far = draw(sigma, 20_000_000), int(4.5 * sigma)
    chance = exact_cdf(np.array([-far]), sigma)[0]
    for count in ((values <= -far).sum(), (values >= far).sum()):
        assert stats.binomtest(int(count), values.size, chance).pvalue > 1e-3


def test_wide_noise_leaves_no_trace_of_its_lattices():
    assert stats.chisquare(np.bincount(draw(1e7) & 0xFFFF)).pvalue > 1e-3


def test_draws_are_uncorrelated_at_every_lag():
    values = draw(20, 1 << 20) / 20
    correlations = np.fft.irfft(np.abs(np.fft.rfft(values)) ** 2)[1:]
    assert np.abs(correlations).max() < 6.5 * np.sqrt(values.size)


@pytest.mark.parametrize("sigma", [0.5, 0.51, 3.3, 32, 80])
def test_a_table_is_within_its_stated_total_variation(sigma):
    table = noise._table(Fraction(sigma) ** 2)
    edges = [0, *edges_of(table), 1 << 128]
    with localcontext(prec=60):
        weights = [(-Decimal(k * k) / 2 / Decimal(sigma) ** 2).exp() for k in range(int(16 * sigma) + 2)]
        weights[0] /= 2
        total = sum(weights)
        cells = np.bincount(table.cells[: table.settled], minlength=len(weights)).tolist()
        for k in range(len(edges) - 1):
            cells[k] += (table.cells.size - table.settled) * Decimal(edges[k + 1] - edges[k]) / 2**128
        gaps = [abs(Decimal(c) / table.cells.size - w / total) for c, w in zip(cells, weights, strict=True)]
        assert sum(gaps) / 2 < 2.0**-100


@pytest.mark.parametrize("sigma", [80.0001, 500, 1280.5, 20_490, 1e7])
def test_the_terms_add_up_and_each_smooths_the_lattice_above_it(sigma):
    *finer, (spacing, variance) = noise._terms(sigma)
    above = spacing**2 * variance
    ripple = 0
    for fine_spacing, fine_variance in reversed(finer):
        fine = fine_spacing**2 * fine_variance
        ripple += 2 * np.exp(-2 * np.pi**2 * float(fine * above / (fine + above) / spacing**2))
        spacing, above = fine_spacing, above + fine
    assert (spacing, above) == (1, Fraction(sigma) ** 2)
    assert ripple < 2.0**-94


@given(st.sampled_from([0.5, 7.0, 80.0, 3000.0]), st.integers(0, 3000), st.binary(min_size=16, max_size=16))
def test_the_kernel_matches_numpy_on_the_same_stream(sigma, count, key):
    expected, stream = np.arange(count), KeyStream(key)
    for spacing, table in noise._tables(sigma):
        negative, cell = np.divmod(stream.read(count, np.uint16), 1 << 15)
        magnitudes, edges = table.cells[cell].astype(np.int64), np.array(edges_of(table), object)
        for at in np.flatnonzero(cell >= table.settled):
            high, low = stream.read(2, np.uint64).tolist()
            magnitudes[at] = (edges <= (high << 64 | low)).sum()
        expected += spacing * np.where(negative, -magnitudes, magnitudes)
    values = np.arange(count, dtype=np.int32)
    add_noise(values, sigma, KeyStream(key))
    assert np.array_equal(values, expected)


def test_a_stream_of_ones_reaches_twelve_sigma():
    class Ones(KeyStream):
        def fill(self, out):
            out.view(np.uint8)[:] = 0xFF

    values = np.zeros(50, np.int32)
    add_noise(values, 10, Ones())
    assert (values == -120).all()


@pytest.mark.parametrize("sigma", [0, 0.49, 1.1e7, np.nan])
def test_a_sigma_out_of_range_is_refused(sigma):
    with pytest.raises(ValueError, match="sigma"):
        add_noise(np.zeros(4, np.int32), sigma, KeyStream())
