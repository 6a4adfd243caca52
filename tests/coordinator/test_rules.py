import numpy as np
import pytest
from scipy.stats import trim_mean

from coordinator.aggregation.rules import combine
from fleet_core.job.spec import Trust
from tests.coordinator.trust.fleet import cohort_sum

ROWS = np.random.default_rng(0).normal(1, 1, (10, 200)).astype(np.float32)
WEIGHTS = list(np.linspace(1, 3, 10))


def combined(rule, rows=ROWS):
    return (
        combine([cohort_sum("abc", row, clip=2.0) for row in rows], WEIGHTS[: len(rows)], Trust(rule=rule))
        / 2
    )


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("mean", np.average(ROWS, axis=0, weights=WEIGHTS)),
        ("median", np.median(ROWS, axis=0)),
        ("trimmed-mean", trim_mean(ROWS, 0.2, axis=0)),
    ],
)
def test_rules_match_their_peers(rule, expected):
    np.testing.assert_allclose(combined(rule), expected, atol=1e-5)


def test_centred_clipping_is_near_the_mean_when_no_row_stands_out():
    assert np.linalg.norm(combined("centred-clip") - combined("mean")) < 0.2 * np.linalg.norm(
        combined("median") - combined("mean")
    )


@pytest.mark.parametrize("rule", ["median", "trimmed-mean", "centred-clip"])
def test_robust_rules_withstand_two_wild_rows(rule):
    rows = ROWS.copy()
    rows[:2] = 1e6
    assert abs(combined(rule, rows).mean() - 1) < 0.5


@pytest.mark.parametrize("rule", ["mean", "median", "trimmed-mean", "centred-clip"])
def test_sums_under_different_masks_each_move_their_own_weights(rule):
    sums = [cohort_sum("abc", [4, 4], turn=0, keep=0.5), cohort_sum("def", [8, 8], turn=1, keep=0.5)]
    assert combine(sums, [3, 1], Trust(rule=rule)).tolist() == [3, 2, 3, 2]
