"""Keeps the agent's resident memory small. Run `python -m edge_agent.daemon.footprint` to compile its kernels.

Numba's compiler is most of the agent's memory, and is needed only until the kernels are loaded. So they are
loaded before anything else is, and the compiler's pages are then handed back.
"""

import contextlib
import ctypes
import logging
import mmap
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from edge_agent.readings.child import python_environment

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_OWN_MAPPING_BYTES = 1 << 17
_ARENAS = 1
_UNCHANGED_COMPILER_PAGES = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) r-.p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +(\d+) kB", re.MULTILINE
)

log = logging.getLogger(__name__)


class _NotCached(BaseException):
    pass


def start_lean() -> None:
    """Call it once, before any thread starts and before onnxruntime is imported."""
    # Numba loads SciPy's linear algebra if it finds it installed. No kernel uses that.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    if not _load_cached_kernels():
        log.info("compiling the kernels, which is done once")
        # In a child, because the compiler's heap would stay with this process for good.
        subprocess.run([sys.executable, "-P", "-m", __name__], env=python_environment(), check=False)
        load_kernels()
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        _release_compiler(libc)
        if hasattr(libc, "mallopt"):
            # By default glibc keeps a heap for each thread, and freed tables of any size that it has seen.
            libc.mallopt(_M_ARENA_MAX, _ARENAS)
            libc.mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)


def trim_heap() -> None:
    """Hands freed pages back, which glibc by itself does only at the heap's end."""
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def load_kernels() -> None:
    from edge_agent.intake.series import Series
    from edge_agent.tasks.traffic import HORIZON, TrafficData
    from edge_agent.tasks.traffic.features import FEATURES
    from fleet_core.kernels.warm import warm_up

    warm_up()
    rng, steps = np.random.default_rng(0), 100
    times = (300 * np.arange(steps)).astype("datetime64[s]")
    series = Series(("a", "b"), 1 + rng.random((steps, 2), np.float32), times, 300)
    manifest = SimpleNamespace(settings={"features": FEATURES, "horizon": HORIZON, "sensors": 2})
    TrafficData(series, None, manifest).sample(2, rng)


def _load_cached_kernels() -> bool:
    from numba.core import event

    class Tripwire(event.Listener):
        def on_start(self, _event: object) -> None:
            raise _NotCached

        def on_end(self, _event: object) -> None:
            """Never reached."""

    try:
        with event.install_listener("numba:compile", Tripwire()):
            load_kernels()
    except _NotCached:
        return False
    return True


def _release_compiler(libc: ctypes.CDLL) -> None:
    """Only read-only pages that are still as in the file, so one that is wanted again is simply read again."""
    with contextlib.suppress(OSError):
        for start, end, changed_kb in _UNCHANGED_COMPILER_PAGES.findall(Path("/proc/self/smaps").read_text()):
            if changed_kb == "0":
                size = int(end, 16) - int(start, 16)
                libc.madvise(ctypes.c_void_p(int(start, 16)), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


if __name__ == "__main__":
    load_kernels()
