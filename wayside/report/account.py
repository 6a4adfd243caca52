"""The figures that every report has, whatever its task: rounds, bytes, privacy and trust."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from coordinator.rounds.events import RoundClosed, TrialClosed
from fleet_core.artifact.manifest import Manifest
from wayside.report.wording import describe_limits, describe_privacy
from wayside.simulation.federation import Federation
from wayside.simulation.occasion import Occasion
from wayside.simulation.records import Result
from wayside.simulation.settings import Simulation

FLOAT32_BYTES = 4


def account(
    simulation: Simulation,
    manifest: Manifest,
    federation: Federation[Result],
    subjects: Sequence[int],
    occasion: Occasion,
    notes: Sequence[str],
) -> dict[str, Any]:
    """All of a `Report` but its scores. `subjects` counts each device's sensors or people."""
    run, results = federation.run, federation.results
    updates = (
        federation.stream.updates if federation.stream else (len(results) - len(run.declined)) * run.round
    )
    obeyed = [result.backdoor_success for result in results if result.backdoor_success is not None]
    return {
        "task": simulation.task,
        "model": manifest.name,
        "simulated_data": occasion.simulated_data,
        "devices": len(results),
        "rounds": run.round if run.cohorts.issued else simulation.rounds,
        "seconds": occasion.seconds,
        "shared_weights": manifest.shared,
        "transport": federation.transport,
        "bytes_up": federation.bytes_up,
        "bytes_down": federation.bytes_down,
        "bytes_float32": 2 * FLOAT32_BYTES * manifest.shared * updates,
        "validation": _validation(results, subjects),
        "learning_curve": _curve(results, subjects),
        "privacy": describe_privacy(simulation, federation, max(subjects)),
        "served_version": run.versions.served_number,
        "hostile": simulation.faults.choose([result.name for result in results], simulation.seed),
        "backdoor_success": float(np.mean(obeyed)) if obeyed else None,
        "quarantined": sorted(run.referee.quarantined),
        "quarantine_reasons": dict(run.referee.quarantined),
        "declined": run.declined,
        "dropped_messages": dict(federation.dropped),
        "notes": [*describe_limits(simulation, federation), *notes],
        "history": [event for event in federation.events if isinstance(event, RoundClosed)],
        "trials": [event for event in federation.events if isinstance(event, TrialClosed)],
        "settings": msgspec.to_builtins(simulation),
    }


def _validation(results: Sequence[Result], subjects: Sequence[int]) -> float | None:
    pairs = [
        (one.validation, n) for one, n in zip(results, subjects, strict=True) if one.validation is not None
    ]
    return sum(error * n for error, n in pairs) / sum(n for _, n in pairs) if pairs else None


def _curve(results: Sequence[Result], subjects: Sequence[int]) -> dict[int, float]:
    """A device that sat a round out counts with its last error, so that the curve always covers the same fleet."""
    rounds = sorted({round_ for result in results for round_ in result.curve})
    errors: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for result, count in zip(results, subjects, strict=True):
        latest = None
        for round_ in rounds:
            if (latest := result.curve.get(round_, latest)) is not None:
                errors[round_].append((latest, count))
    return {
        n: float(np.average([e for e, _ in pairs], weights=[w for _, w in pairs]))
        for n, pairs in sorted(errors.items())
    }
