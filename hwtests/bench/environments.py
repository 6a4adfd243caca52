"""Where peers are installed, apart from Wayside, and how Flower is kept from calling out."""

import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "hwtests/peers"
ENVIRONMENTS = ROOT / "build/footprint"
QUIET_FLOWER = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def environment(name: str, *requirements: str) -> Path:
    """With no pip of its own. It is kept between runs: remove it after changing a pinned version."""
    folder = ENVIRONMENTS / name
    venv.create(folder, symlinks=True)
    command = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python"), "install", "-qq"]
    if subprocess.run([*command, *requirements], check=False).returncode:
        sys.exit(
            f"pip could not install {' '.join(requirements)}. For a +cpu torch, it needs PyTorch's index"
        )
    return folder


def flower_with_torch() -> Path:
    return environment("flower", "-r", str(PEERS / "requirements.txt"), f"torch=={metadata.version('torch')}")
