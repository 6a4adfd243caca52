"""`bench kernels`: each Numba kernel beside the fastest NumPy we could write for its job."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from fleet_core.arrays import Floats
from fleet_core.kernels.clip import clip
from fleet_core.kernels.noise import add_noise
from fleet_core.kernels.prune import Mask, prune
from fleet_core.kernels.quantize import BLOCK, quantize
from fleet_core.kernels.robust import median, trimmed_mean
from fleet_core.kernels.stream import KeyStream
from hwtests.bench import numpy_peers
from hwtests.bench.row import Row, cost_row
from hwtests.bench.timing import race

SIZES = {"1e5": 10**5, "1e6": 10**6, "1e7": 10**7}
COLUMNS = 100_000
DECAY = 0.9


def run() -> Iterable[Row]:
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Without that, NumPy's
    # temporaries can cost it three times as much in page faults, which would flatter the kernels.
    np.empty(31 << 20, np.uint8)
    random = np.random.default_rng(0)
    for label, size in SIZES.items():
        values = random.standard_normal(size, np.float32)
        yield from (quantization(values, bits, label) for bits in (2, 4, 8, 12))
        yield from (pruning(values, keep, label) for keep in (0.1, 0.3))
        yield from (clip_and_noise(values, sigma, label) for sigma in (20.0, 500.0))
    for n in (25, 100):
        rows = random.standard_normal((n, COLUMNS), np.float32)
        yield robust_mean("median", partial(median, rows), rows, (n - 1) // 2)
        yield robust_mean("trimmed mean", partial(trimmed_mean, rows, n // 5), rows, n // 5)


def quantization(values: Floats, bits: int, label: str) -> Row:
    blocks = values[: values.size // BLOCK * BLOCK]
    peers = {"chunked": partial(numpy_peers.quantize, blocks, bits)}
    return _contest(f"quantize and pack, {bits} bits, {label}", partial(quantize, blocks, bits, 0), peers)


def pruning(values: Floats, keep: float, label: str) -> Row:
    mask, residual = Mask(values.size, keep, turn=3), np.zeros_like(values)
    peers = {
        f"{name}, cached indices": partial(numpy_peers.pruner(mask, chunk), values, residual, DECAY)
        for name, chunk in {"whole": values.size, "chunked": numpy_peers.CHUNK}.items()
    }
    return _contest(f"prune, keep {keep:.0%}, {label}", partial(prune, values, mask, residual, DECAY), peers)


def clip_and_noise(values: Floats, sigma: float, label: str) -> Row:
    stream, integers = KeyStream(), np.zeros(values.size, np.int32)
    update, noisy = values.copy(), values.copy()
    bound = float(np.linalg.norm(update))

    def both(clipper: Callable[[Floats, float], object], noise: Callable[[], None]) -> None:
        nonlocal bound
        bound *= 0.9999  # so that every call has something to clip
        clipper(update, bound)
        noise()

    noises = {
        "ziggurat": partial(numpy_peers.add_ziggurat_noise, noisy, sigma),
        "Box-Muller": partial(numpy_peers.add_box_muller_noise, noisy, sigma, stream),
        "table": partial(numpy_peers.table_noise(sigma), integers, stream),
    }
    peers = {name: partial(both, numpy_peers.clip, noise) for name, noise in noises.items()}
    ours = partial(both, clip, partial(add_noise, integers, sigma, stream))
    return _contest(f"clip and noise, sigma {sigma:g}, {label}", ours, peers)


def robust_mean(name: str, ours: Callable[[], Floats], rows: Floats, trim: int) -> Row:
    peers = {
        "sort": partial(numpy_peers.trimmed_mean_by_sort, rows, trim),
        "sorting network": partial(numpy_peers.trimmed_mean_by_network, rows, trim),
    }
    return _contest(f"{name}, {len(rows)} x {rows.shape[1] // 1000}k", ours, peers)


def _contest(name: str, ours: Callable[[], object], peers: Mapping[str, Callable[[], object]]) -> Row:
    seconds = race({"ours": ours, **peers}, turns=5, turn_s=0.02)
    fastest = min(peers, key=seconds.__getitem__)
    return cost_row(name, "ms", 1e3 * seconds["ours"], 1e3 * seconds[fastest], f"NumPy, {fastest}")
