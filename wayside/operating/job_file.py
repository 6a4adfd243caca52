"""A job file for a live fleet. One that was written for `simulate` serves as it is."""

from coordinator.api.requests import Plan
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.job.spec import TRAFFIC
from wayside.simulation.exporting import export_for_people, export_traffic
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
        return export_traffic(self, sensors) if self.task == TRAFFIC else export_for_people(self, None)
