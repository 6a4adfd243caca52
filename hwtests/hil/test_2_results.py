"""The target computes what this machine does, and fast enough for a round."""

import functools
import io
from pathlib import Path

import numpy as np
import pytest

from edge_agent.scheduler.scheduler import TRAINING_SHARE
from fleet_core.artifact.folder import save_artifact
from fleet_core.job.spec import Job
from hwtests.targets import probe
from hwtests.targets.device import SLOT

pytestmark = pytest.mark.smoke

# Processors sum in different orders, and Adam magnifies that in weights whose gradient is near zero.
UPDATE_TOLERANCE = 0.02
FORECAST_TOLERANCE = 0.01
LOSS_TOLERANCE = 0.001


@pytest.fixture(scope="session")
def artifact_folder(stand):
    save_artifact(stand.artifact, stand.root / "artifact")
    return stand.root / "artifact"


@pytest.fixture(scope="session")
def ours(artifact_folder):
    return probe.probe(artifact_folder, threads=1)


@functools.cache
def probed(target, folder):
    for file in folder.iterdir():
        target.write(f"artifact/{file.name}", file.read_bytes())
    target.write("probe.py", Path(probe.__file__).read_bytes())
    packed = target.run(f"{SLOT}/bin/python probe.py artifact {target.profile.cpu.threads}")
    return {key: value[()] for key, value in np.load(io.BytesIO(packed)).items()}


@pytest.fixture
def theirs(device, artifact_folder):
    return probed(device.target, artifact_folder)


def test_kernels_agree_with_the_host_bit_for_bit(device, theirs, ours, figure):
    figure("processor", f"{theirs['machine']}, {theirs['core']}")
    assert theirs["machine"] == device.target.profile.architecture
    if device.target.hardware == "emulated processor":
        assert theirs["core"] == device.target.profile.cpu.core
    digests = [key for key in ours if key.startswith("digest_")]
    assert digests
    assert {key: theirs[key] for key in digests} == {key: ours[key] for key in digests}


def test_training_agrees_with_the_host(theirs, ours, figure):
    for key, tolerance in (
        ("loss", LOSS_TOLERANCE),
        ("update", UPDATE_TOLERANCE),
        ("forecast", FORECAST_TOLERANCE),
    ):
        gap = np.linalg.norm(theirs[key] - ours[key]) / np.linalg.norm(ours[key])
        figure(f"relative gap to {ours['machine']} in the {key}", f"{gap:.1e}")
        assert gap < tolerance


def test_the_steps_of_a_default_round_fit_its_deadline(device, theirs, figure):
    job = Job()
    figure(f"step of {job.training.batch_size} examples", f"{1000 * theirs['step_s']:.1f} ms")
    if device.target.hardware == "emulated processor":
        pytest.skip("not judged: this is the emulator's speed")
    assert job.training.most_steps * theirs["step_s"] < TRAINING_SHARE * job.timing.gather_s
