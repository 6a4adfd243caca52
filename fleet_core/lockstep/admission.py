"""Which jobs may use lockstep at all. Its sums carry no noise, so no job's epsilon covers them."""

from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.job.spec import Job

UNCOVERED = (
    "its members exchange sums without noise, which the job's epsilon does not cover. Choose another model, "
    "set privacy.epsilon = inf, or accept that with lockstep.outside_budget = true"
)


def exchanges_allowed(job: Job) -> bool:
    return not job.privacy.noised or job.lockstep.outside_budget


def check_job(job: Job, manifest: Manifest) -> None:
    """A staged model needs its group. One whose task asks for sums can do without."""
    if manifest.staging and not exchanges_allowed(job):
        raise InputError(f"{manifest.name} cannot train with noise: {UNCOVERED}")
    if job.lockstep.hub_apart and manifest.lockstep and not (manifest.staging and manifest.staging.has_hub):
        raise InputError(f"{manifest.name} has no stage for a hub. Leave lockstep.hub_apart out")
