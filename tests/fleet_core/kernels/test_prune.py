import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet_core.kernels.prune import Mask, prune, spread

masks = st.builds(Mask, st.integers(0, 5000), st.floats(0.002, 1), st.integers(0, 2**70))


def test_a_small_mask_by_hand():
    assert [Mask(10, 0.3, turn).indices().tolist() for turn in range(4)] == [
        [0, 3, 6],
        [1, 4, 7],
        [2, 5, 8],
        [3, 6, 9],
    ]


@given(masks)
def test_kept_weights_are_distinct_and_evenly_spaced(mask):
    indices = mask.indices()
    assert indices.size == mask.count
    assert 0 <= mask.count - mask.size * mask.keep < 1
    if mask.size:
        gaps = np.diff(indices, append=indices[0] + mask.size)
        assert indices[0] >= 0 and indices[-1] < mask.size
        assert gaps.min() >= max(1, gaps.max() - 1)


@given(masks)
def test_every_weight_has_its_turn(mask):
    seen = np.zeros(mask.size, bool)
    for later in range(math.ceil(1 / mask.keep)):
        seen[Mask(mask.size, mask.keep, mask.turn + later).indices()] = True
    assert seen.all()


@given(masks, st.floats(0, 1))
@example(Mask(3_000_017, 0.37, 12345), 0.9)
@example(Mask(3_000_000, 1 / 3, 1), 0.9)
@example(Mask(3_000_017, 1 / 8191, 77), 0.9)
@example(Mask(3_000_017, 1e-6, 900_001), 0.9)
def test_pruning_matches_numpy(mask, decay):
    update, residual = np.random.default_rng(0).standard_normal((2, mask.size), np.float32)
    total = update + np.float32(decay) * residual
    kept = prune(update, mask, residual, decay)
    assert np.array_equal(kept, total[mask.indices()])
    assert not residual[mask.indices()].any()
    assert np.array_equal(spread(kept, mask) + residual, total)


@given(masks)
def test_without_a_residual_the_kept_values_are_a_copy(mask):
    update = np.arange(mask.size, dtype=np.float32)
    kept = prune(update, mask, None, 0.9)
    assert np.array_equal(kept, mask.indices())
    assert kept.flags.writeable and not np.shares_memory(kept, update)


@pytest.mark.parametrize(("size", "keep"), [(10, 0), (10, 1.1), (10, math.nan), (-1, 0.5), (2**31, 0.5)])
def test_an_impossible_mask_is_refused(size, keep):
    with pytest.raises(ValueError, match="keep"):
        Mask(size, keep, 0)


def test_arrays_that_do_not_fit_are_refused():
    mask, ten = Mask(10, 0.5, 0), np.zeros(10, np.float32)
    for update, residual in [(ten[:9], None), (ten, ten[:9]), (ten, ten[::-1]), (ten, np.zeros(10))]:
        with pytest.raises(ValueError):
            prune(update, mask, residual, 0.9)
    with pytest.raises(ValueError, match="keeps 5"):
        spread(ten, mask)
