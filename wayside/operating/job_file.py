"""A job file for a live fleet. One that was written for `simulate` serves as it is."""

from coordinator.api.requests import Plan
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from model_export.catalog import build_artifact
from wayside.simulation.settings import Simulation


class JobFile(Simulation, frozen=True):
    """The simulation's own settings are checked and then left aside: devices have their own data and policy."""

    name: str | None = None  # None: the task, and the tags if there are any
    tags: tuple[str, ...] = ()
    continuous: bool = False

    def plan(self) -> Plan:
        name = self.name if self.name is not None else "-".join([self.task, *self.tags])[:64]
        try:
            return Plan(name=name, job=self.job(), tags=self.tags, continuous=self.continuous)
        except ValueError as error:
            raise InputError(str(error)) from None

    def export(self, sensors: int) -> Artifact:
        """The only step of running a fleet that needs PyTorch."""
        per_example = self.privacy.unit == "subject"
        return build_artifact(
            self.model, task=self.task, seed=self.seed, per_example=per_example, sensors=sensors
        )
