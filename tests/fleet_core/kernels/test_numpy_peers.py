"""The benchmark is fair only if its peers do the kernels' jobs."""

import numpy as np
import pytest

from fleet_core.kernels.prune import Mask, prune
from fleet_core.kernels.quantize import dequantize
from fleet_core.kernels.robust import trimmed_mean
from fleet_core.kernels.stream import KeyStream
from hwtests.bench import numpy_peers

VALUES = np.random.default_rng(0).standard_normal(320_000, np.float32)


@pytest.mark.parametrize("bits", [2, 4, 8, 12])
def test_the_quantizing_peer_writes_our_format_without_bias(bits):
    errors = dequantize(numpy_peers.quantize(VALUES, bits), bits, VALUES.size) - VALUES
    step = 2.02 * np.abs(VALUES).max() / (2**bits - 1)
    assert np.abs(errors).max() < step
    assert abs(errors.mean()) < step / 300


def test_the_pruning_peer_agrees():
    mask, ours, theirs = Mask(VALUES.size, 0.3, 5), VALUES[::-1].copy(), VALUES[::-1].copy()
    assert np.array_equal(
        numpy_peers.pruner(mask, 1 << 16)(VALUES, theirs, 0.9), prune(VALUES, mask, ours, 0.9)
    )
    assert np.array_equal(theirs, ours)


def test_the_noise_peers_have_the_right_spread():
    ziggurat, box_muller = np.zeros((2, VALUES.size), np.float32)
    table = np.zeros(VALUES.size, np.int32)
    numpy_peers.add_ziggurat_noise(ziggurat, 20)
    numpy_peers.add_box_muller_noise(box_muller, 20, KeyStream(bytes(16)))
    numpy_peers.table_noise(20)(table, KeyStream(bytes(16)))
    assert np.std([ziggurat, box_muller, table], axis=1) == pytest.approx([20] * 3, rel=0.01)


@pytest.mark.parametrize("peer", [numpy_peers.trimmed_mean_by_sort, numpy_peers.trimmed_mean_by_network])
def test_the_trimming_peers_agree(peer):
    rows = VALUES.reshape(8, -1)
    np.testing.assert_allclose(peer(rows, 2), trimmed_mean(rows, 2), atol=1e-6)
