"""Compiles every kernel into Numba's cache. Run `python -m fleet_core.kernels.warm` at install time."""

import numpy as np

from fleet_core.kernels.clip import clip, round_within
from fleet_core.kernels.noise import add_noise
from fleet_core.kernels.prune import Mask, prune, spread
from fleet_core.kernels.quantize import dequantize, quantize
from fleet_core.kernels.robust import median
from fleet_core.kernels.stream import KeyStream


def warm_up() -> None:
    """Compiles each kernel, or loads it from the cache, so that no later call has to."""
    values = np.ones(8, np.float32)
    mask = Mask(values.size, 0.5, 0)
    spread(prune(values, mask, np.zeros_like(values), 0.5), mask)
    clip(values, 1.0)
    add_noise(round_within(values, 1.0, 8, 8.0, seed=0), 1.0, KeyStream())
    for bits in (4, 12):  # codes of one byte and of two
        dequantize(quantize(values, bits, seed=0), bits, values.size)
    median(values.reshape(2, -1))


if __name__ == "__main__":
    warm_up()
