"""Prometheus metrics. None is by device, so their number does not grow with the fleet."""

import shutil
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coordinator.api.records import DeviceState, JobState
from coordinator.service import views
from coordinator.service.core import Service


def render_metrics(service: Service, responses: Mapping[str, int]) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Fleet(service, responses))
    return generate_latest(registry)


class _Fleet(Collector):
    def __init__(self, service: Service, responses: Mapping[str, int]) -> None:
        self._service, self._responses = service, responses

    def collect(self) -> Iterator[Metric]:
        service, door = self._service, self._service.door
        fleet = views.fleet_view(service)
        yield GaugeMetricFamily("wayside_broker_connected", "1 if the broker is there", door.reachable())
        yield GaugeMetricFamily("wayside_paused", "1 while the store cannot be written", bool(door.fault))
        free = shutil.disk_usage(service.home.path).free
        yield GaugeMetricFamily("wayside_disk_free_bytes", "On the store's file system", free)
        devices = {state: fleet.devices.get(state, 0) for state in get_args(DeviceState)}
        yield _by("state", "devices", "Devices in each state", devices)
        yield _by(
            "state", "jobs", "Jobs in each state", {one: fleet.jobs.get(one, 0) for one in get_args(JobState)}
        )
        yield _by("reason", "dropped_total", "Frames and messages refused", door.dropped)
        yield _by("status", "http_responses_total", "Answers of the API", self._responses)

        jobs = {str(one): views.job_view(service, service.jobs.rows[one]) for one in service.jobs.fleet.runs}
        for name, field, meaning in (
            ("rounds_total", "round", "Rounds closed"),
            ("devices", "devices", "Devices in the job"),
            ("served_version", "served", "The version in service"),
            ("up_bytes_total", "bytes_up", "Of messages from devices"),
            ("down_bytes_total", "bytes_down", "Of messages to devices"),
        ):
            yield _by(
                "job_id", f"job_{name}", meaning, {one: getattr(job, field) for one, job in jobs.items()}
            )
        trials = {one: job.latest_trial for one, job in jobs.items() if job.latest_trial}
        skills = {one: trial.skill for one, trial in trials.items() if trial.skill is not None}
        yield _by("job_id", "job_skill", "Fall in error from the baseline, at the last trial", skills)
        worst = {one: trial.spread.worst for one, trial in trials.items() if trial.spread}
        yield _by("job_id", "job_worst_skill", "The same for the worst district or group", worst)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"wayside_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
