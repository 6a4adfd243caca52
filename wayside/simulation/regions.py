"""Groups simulated devices into regions, as an operator would by enrolling them with a district."""

from collections.abc import Sequence

import numpy as np

from fleet_core.arrays import Floats, Indices
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from wayside.simulation.traffic.districts import split_sensors


def place_devices(
    job: Job, names: Sequence[str], graph: Floats | None = None, columns: Sequence[Indices] = ()
) -> dict[str, str]:
    """Each device's region: along the `graph` among sensors, of which each holds `columns`, or else in order."""
    count, cohort = job.regions.count, job.privacy.cohort
    if job.regions.mode == "off":
        return {}
    if len(names) < count * cohort:
        raise InputError(
            f"{count} regions need a cohort of {cohort} each, and there are {len(names)} devices. "
            f"Give --devices {count * cohort} or more, or lower regions.count"
        )
    links = None
    if graph is not None:
        held = np.zeros((len(names), len(graph)), np.float32)
        for device, own in enumerate(columns):
            held[device, own] = 1
        links = held @ np.nan_to_num(graph, posinf=0) @ held.T
    regions = split_sensors(len(names), count, links)
    return {names[device]: f"region-{number}" for number, own in enumerate(regions, 1) for device in own}
