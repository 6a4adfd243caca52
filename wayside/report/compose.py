"""Gathers a traffic simulation's scores into a report."""

from collections.abc import Sequence

from msgspec.structs import replace

from edge_agent.tasks.traffic.intervals import COVERAGE
from fleet_core.arrays import Indices
from fleet_core.artifact.manifest import Manifest
from wayside.report.account import account
from wayside.report.summary import CongestionReport, DeviceReport, TrafficReport
from wayside.report.traffic import Scored, pooled
from wayside.simulation.federation import Federation
from wayside.simulation.occasion import Occasion
from wayside.simulation.settings import Simulation
from wayside.simulation.traffic.resident import DeviceResult

AREAS_SHOW = (
    "Devices, but not the coordinator, also learned each area's sum of readings over three devices or more. From "
    "those a device can tell its neighbours' readings better than their time-of-day average does."
)
STAGES_SHOW = (
    "Devices, but not the coordinator, also learned sums of one another's hidden states and gradients, with no noise. "
    "Those tell a device something of the others' readings."
)
HUB_SHOWS = (
    "But the hub, which is the group's first device, opened each sensor's code, with no noise. From it the hub can "
    "all but read the other devices' readings, and a member can tell much from what the hub sends back."
)


def compose(
    simulation: Simulation,
    manifest: Manifest,
    federation: Federation[DeviceResult],
    scored: Scored,
    columns: Sequence[Indices],
    occasion: Occasion,
) -> TrafficReport:
    run, results, series = federation.run, federation.results, scored.series
    by_device = [
        DeviceReport(
            result.name,
            tuple(series.sensors[column] for column in own),
            errors.metrics(),
            last.metrics(),
            run.referee.scores.get(result.name),
        )
        for result, own, (errors, last) in zip(results, columns, scored.by_device, strict=True)
    ]
    common = account(simulation, manifest, federation, [len(own) for own in columns], occasion, series.notes)
    if any(one.lockstep and one.lockstep.round_trips for one in results):
        shown = (HUB_SHOWS if manifest.staging.has_hub else STAGES_SHOW) if manifest.staging else AREAS_SHOW
        common["privacy"] = replace(common["privacy"], hides=f"{common['privacy'].hides} {shown}")
    return TrafficReport(
        **common,
        sensors=len(series.sensors),
        steps=len(series.values),
        step_seconds=series.step_s,
        unit=series.unit,
        test=scored.errors.metrics(),
        test_shared_model=pooled(result.shared for result in results).metrics(),
        baselines={name: errors.metrics() for name, errors in scored.baselines.items()},
        by_horizon={
            name: errors.by_horizon() for name, errors in ({"test": scored.errors} | scored.baselines).items()
        },
        by_device=by_device,
        congestion=CongestionReport(scored.congestion.definition, **scored.errors.detection()),
        coverage=COVERAGE,
        stream=federation.stream,
    )
