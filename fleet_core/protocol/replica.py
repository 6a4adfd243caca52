"""Model downloads: the coordinator's patches, and how a device's copy follows them."""

import numpy as np

from fleet_core.arrays import Floats
from fleet_core.kernels.quantize import dequantize, quantize
from fleet_core.protocol.messages import Patch

SNAPSHOT_BITS = 8  # an error of about 0.3% of each block's largest weight


def make_patch(change: Floats, bits: int, seed: int) -> Patch:
    return Patch(bits, quantize(change, bits, seed))


def apply_patches(base: Floats | None, patches: tuple[Patch, ...], size: int) -> Floats:
    """A new vector. With no base, the patches are added to zeros."""
    weights = np.zeros(size, np.float32) if base is None else base.copy()
    for patch in patches:
        weights += dequantize(patch.data, patch.bits, size)
    return weights
