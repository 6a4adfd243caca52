import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from numba.core.dispatcher import Dispatcher

import fleet_core
from fleet_core.kernels import clip, noise, packing, prune, quantize, robust
from fleet_core.kernels.stream import KeyStream
from fleet_core.kernels.warm import warm_up

KERNELS = [
    value
    for module in (clip, noise, packing, prune, quantize, robust)
    for value in vars(module).values()
    if isinstance(value, Dispatcher) and not value.targetoptions.get("forceinline")
]


def test_every_kernel_is_warmed_and_releases_the_gil():
    warm_up()
    assert KERNELS
    assert all(kernel.signatures and kernel.targetoptions["nogil"] for kernel in KERNELS)


def test_no_kind_of_argument_compiles_again_after_warming():
    warm_up()
    before = [list(kernel.signatures) for kernel in KERNELS]
    unaligned = np.frombuffer(bytes(401), np.float32, offset=1)
    for values in (np.ones(100, np.float32), np.ones(200)[::2], unaligned, np.ones(0, np.float32)):
        for bits in (3, 8, np.int32(11), 16):
            quantize.dequantize(quantize.quantize(values, bits, np.uint64(1)), bits, values.size)
        mask = prune.Mask(np.int32(values.size), 0.3, np.uint8(2))
        clip.clip(prune.prune(values, mask, np.zeros(values.size, np.float32), 1), np.float32(0.5))
        integers = clip.round_within(values, 1, np.int32(5), 3, 0)
        noise.add_noise(integers, 200, KeyStream())
        packing.unpack(packing.pack(integers.view(np.uint32), 20), 20, integers.size)
        robust.trimmed_mean(values.reshape(4, values.size // 4), np.int32(1))
    assert [kernel.signatures for kernel in KERNELS] == before


def test_a_read_only_install_uses_the_users_cache_or_none(tmp_path):
    shutil.copytree(
        Path(fleet_core.__file__).parent,
        tmp_path / "fleet_core",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    blocked = tmp_path / "fleet_core/kernels/__pycache__"
    blocked.touch()  # A file in the folder's place stops even root.
    script = (
        "import numpy as np; from fleet_core.kernels import clip;"
        "print(clip.clip(np.float32([3, 4]), 9), len(clip._sum_of_squares.stats.cache_hits))"
    )

    def norm_and_cache_hits(home):
        env = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
        return subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=env, text=True
        ).split()

    assert norm_and_cache_hits(blocked) == ["5.0", "0"]
    assert norm_and_cache_hits(tmp_path / "home") == ["5.0", "0"]
    assert norm_and_cache_hits(tmp_path / "home") == ["5.0", "1"]
