"""`bench footprint`: the installed agent's size and start, beside a Flower client with PyTorch's CPU build.

Sizes are the bytes of the installed packages' files. Python itself and pip are left out on both sides.
"""

import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from firmware_profiles import load_profile
from firmware_profiles.bundle.build import build_bundle
from fleet_core.artifact.folder import save_artifact
from hwtests.bench.environments import PEERS, QUIET_FLOWER, ROOT, environment, flower_with_torch
from hwtests.bench.row import Row, cost_row
from model_export.catalog import build_artifact

SENSORS, STARTS = 28, 9
PEER = "Flower client, CPU torch"


def run() -> Iterable[Row]:
    peer = flower_with_torch()
    plain = environment("agent", "-c", str(ROOT / "constraints.txt"), f"{ROOT}[agent]")
    with tempfile.TemporaryDirectory() as scratch:
        slot, artifact = Path(scratch, "slot"), Path(scratch, "artifact")
        bundle = build_bundle(load_profile(), "{}.{}".format(*sys.version_info), Path(scratch))
        subprocess.run([sys.executable, bundle, slot], check=True)
        save_artifact(build_artifact("traffic-mlp", sensors=SENSORS), artifact)
        ours = [slot / "bin/python", Path(__file__).with_name("first_step.py"), artifact]
        theirs: list[str | Path] = [peer / "bin/python", PEERS / "flower_first_step.py", ROOT, str(SENSORS)]
        yield from _starts(ours, theirs, scratch)
        yield _size("bundle, no bytecode", slot, peer, bytecode=False)
        compileall.compile_dir(slot, quiet=2)  # as pip does. The installer compiles only what the agent loads
        yield _size("bundle, all bytecode", slot, peer, bytecode=True)
    yield _size("plain pip install, no bytecode", plain, peer, bytecode=False)
    yield _size("plain pip install, all bytecode", plain, peer, bytecode=True)


def installed_mib(folder: Path, bytecode: bool) -> float:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.stat().st_size for path in files if bytecode or path.suffix != ".pyc") / (1 << 20)


def _size(name: str, ours: Path, peer: Path, bytecode: bool) -> Row:
    return cost_row(name, "MiB", installed_mib(ours, bytecode), installed_mib(peer, bytecode), PEER)


def _starts(ours: Sequence[str | Path], theirs: Sequence[str | Path], scratch: str) -> Iterable[Row]:
    """Medians, taken in turn. The first start of each only fills the page cache."""
    variables = os.environ | QUIET_FLOWER | {"FLWR_HOME": scratch}
    turns = [[_start(command, variables) for command in (ours, theirs)] for _ in range(STARTS + 1)][1:]
    for index, unit in enumerate(("s", "CPU s")):
        mine, peer = (statistics.median(turn[side][index] for turn in turns) for side in (0, 1))
        yield cost_row("start to first training step", unit, mine, peer, PEER)


def _start(command: Sequence[str | Path], variables: dict[str, str]) -> tuple[float, float]:
    """Seconds on the clock and of CPU. Both scripts leave the moment that their step is done."""

    def cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, spent = time.perf_counter(), cpu_s()
    subprocess.run(command, env=variables, check=True)
    return time.perf_counter() - started, cpu_s() - spent
