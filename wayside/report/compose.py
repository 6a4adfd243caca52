"""Gathers a federation's events and its scores into a report."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from coordinator.rounds.events import RoundClosed, TrialClosed
from fleet_core.arrays import Indices
from fleet_core.artifact.manifest import Manifest
from wayside.report.summary import DeviceReport, Report
from wayside.report.traffic import Scored, pooled
from wayside.report.wording import describe_limits, describe_privacy
from wayside.simulation.federation import Federation
from wayside.simulation.records import DeviceResult
from wayside.simulation.settings import Simulation

FLOAT32_BYTES = 4


def compose(
    simulation: Simulation,
    manifest: Manifest,
    federation: Federation,
    scored: Scored,
    columns: Sequence[Indices],
    simulated_data: bool,
    seconds: float,
) -> Report:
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
    updates = (
        federation.stream.updates if federation.stream else (len(results) - len(run.declined)) * run.round
    )
    obeyed = [result.backdoor_success for result in results if result.backdoor_success is not None]
    return Report(
        task=simulation.task,
        model=manifest.name,
        simulated_data=simulated_data,
        devices=len(results),
        sensors=len(series.sensors),
        steps=len(series.values),
        step_seconds=series.step_s,
        unit=series.unit,
        rounds=run.round if run.cohorts.issued else simulation.rounds,
        seconds=round(seconds, 2),
        shared_weights=manifest.shared,
        bytes_up=federation.bytes_up,
        bytes_down=federation.bytes_down,
        bytes_float32=2 * FLOAT32_BYTES * manifest.shared * updates,
        test=scored.errors.metrics(),
        test_shared_model=pooled(result.shared for result in results).metrics(),
        baselines={name: errors.metrics() for name, errors in scored.baselines.items()},
        by_horizon={
            name: errors.by_horizon() for name, errors in ({"test": scored.errors} | scored.baselines).items()
        },
        by_device=by_device,
        learning_curve=_curve(results, columns),
        privacy=describe_privacy(simulation, federation),
        served_version=run.versions.served_number,
        hostile=simulation.faults.choose([result.name for result in results], simulation.seed),
        backdoor_success=float(np.mean(obeyed)) if obeyed else None,
        quarantined=sorted(run.referee.quarantined),
        quarantine_reasons=dict(run.referee.quarantined),
        declined=run.declined,
        dropped_messages=dict(federation.dropped),
        notes=[*describe_limits(simulation, federation), *series.notes],
        history=[event for event in federation.events if isinstance(event, RoundClosed)],
        trials=[event for event in federation.events if isinstance(event, TrialClosed)],
        stream=federation.stream,
        settings=msgspec.to_builtins(simulation),
    )


def _curve(results: Sequence[DeviceResult], columns: Sequence[Indices]) -> dict[int, float]:
    """A device that sat a round out counts with its last error, so that the curve always covers the same fleet."""
    rounds = sorted({round_ for result in results for round_ in result.curve})
    errors: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for result, own in zip(results, columns, strict=True):
        latest = None
        for round_ in rounds:
            if (latest := result.curve.get(round_, latest)) is not None:
                errors[round_].append((latest, len(own)))
    return {
        n: float(np.average([e for e, _ in pairs], weights=[w for _, w in pairs]))
        for n, pairs in sorted(errors.items())
    }
