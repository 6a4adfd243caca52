"""What a modeller reads in a choice job's report: estimates, their errors, the fit, and what federation cost."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from edge_agent.tasks.choice.central import log_likelihood
from edge_agent.tasks.choice.layout import Layout, layout_of
from edge_agent.tasks.choice.reader import Survey
from edge_agent.tasks.choice.records import Choices, joined
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch
from fleet_core.estimation import named_estimates
from wayside.report.account import FLOAT32_BYTES
from wayside.report.findings import Findings, Table
from wayside.report.tasks import choice_charts
from wayside.report.tasks.choice_estimates import (
    coefficients_table,
    values_of_time,
    values_table,
)
from wayside.simulation.people.outcome import Outcome


@dataclass(frozen=True)
class Fit:
    """On everyone's training choices together, which only a simulation has."""

    engine: Engine
    layout: Layout
    batch: Batch


def findings(outcome: Outcome) -> Findings:
    manifest, weights, central = outcome.artifact.manifest, outcome.artifact.weights, outcome.central
    survey: Survey = outcome.dataset.public
    if not outcome.federation.run.versions.served_number:
        return Findings(
            notes=[*_notes(survey), "No shared model was put in service, so there are no estimates."]
        )
    people: list[Choices] = list(outcome.dataset.people.values())
    layout = layout_of(manifest)
    trained = joined([one.take(np.arange(len(one) - one.tested)) for one in people])
    fit = Fit(Engine(outcome.artifact), layout, layout.batch(trained))
    ours, values = named_estimates(weights, manifest), values_of_time(weights, manifest, survey.settings)
    pooled = named_estimates(central.weights, manifest) if central else {}
    pooled_values = values_of_time(central.weights, manifest, survey.settings) if central else {}
    likelihoods, costs, worth = _likelihoods(outcome, fit), _costs(outcome, fit), _worth(outcome, fit)
    embeddings = choice_charts.embeddings_of(weights, manifest)
    tables = [
        coefficients_table(ours, pooled, layout, outcome.simulation.privacy),
        *([values_table(values, pooled_values)] if values else []),
        _fit_table(likelihoods),
        _worth_table(worth, survey),
        _costs_table(costs),
    ]
    return Findings(
        tables=tables,
        charts=choice_charts.charts(outcome, layout, embeddings),
        details={
            "coefficients": msgspec.to_builtins(ours),
            "central_coefficients": {name: one.estimate for name, one in pooled.items()},
            "value_of_time": msgspec.to_builtins(values),
            **likelihoods,
            "worth": worth,
            "embeddings": embeddings,
            "costs": costs,
            "taken_from_data": {key: getattr(survey.settings, key) for key in survey.from_data},
        },
        notes=_notes(survey),
    )


def _likelihoods(outcome: Outcome, fit: Fit) -> dict[str, Any]:
    central = outcome.central
    return {
        "choices": len(fit.batch["chosen"]),
        "null_log_likelihood": -float(np.log(fit.batch["alternative"].sum((1, 2), np.float64)).sum()),
        "log_likelihood": log_likelihood(fit.engine, outcome.artifact.weights, fit.batch),
        "central_log_likelihood": log_likelihood(fit.engine, central.weights, fit.batch) if central else None,
    }


def _fit_table(found: dict[str, Any]) -> Table:
    null = found["null_log_likelihood"]
    models = {
        "The shared model": found["log_likelihood"],
        "All data in one place": found["central_log_likelihood"],
        "Equal chances": null,
    }
    return Table(
        f"Fit to the {found['choices']:,} training choices",
        ("", "Log-likelihood", "Rho squared"),
        [
            (name, f"{one:,.2f}", f"{1 - one / (null or 1):.3f}")
            for name, one in models.items()
            if one is not None
        ],
        "Worked out by the simulation from everyone's records. A live fleet does not release it.",
    )


def _worth(outcome: Outcome, fit: Fit) -> dict[str, float]:
    """The log-likelihood that each choice loses when one input is blanked."""
    weights, batch = outcome.artifact.weights, fit.batch
    whole, worth = log_likelihood(fit.engine, weights, batch), {}
    blanks = [(one.name, "attributes", slice(n, n + 1)) for n, one in enumerate(fit.layout.attributes)]
    blanks += [(name, "traits", place) for name, place in choice_charts.places_of(fit.layout).items()]
    for name, port, place in blanks:
        blanked = batch[port].copy()
        blanked[..., place] = blanked[..., place].mean(0) if port == "traits" else 0
        worth[name] = (whole - log_likelihood(fit.engine, weights, {**batch, port: blanked})) / len(blanked)
    return dict(sorted(worth.items(), key=lambda pair: -pair[1]))


def _worth_table(worth: dict[str, float], survey: Survey) -> Table:
    essential = survey.settings.essential
    return Table(
        "What each input is worth",
        ("", "Log loss added without it", "Kept when saving power"),
        [(name, f"{loss:.4f}", "yes" if name in essential else "") for name, loss in worth.items()],
        "On the training choices, without fitting again. With data.power_saving a job uses only data.essential.",
    )


def _costs(outcome: Outcome, fit: Fit) -> dict[str, float | None]:
    """The paper's measure of time: devices work side by side, so a round takes as long as its slowest."""
    by_round: dict[int, dict[str, float]] = {}
    for person in outcome.people:
        for round_, seconds in person.disclosed.update_s.items():
            devices = by_round.setdefault(round_, {})
            devices[person.device] = devices.get(person.device, 0.0) + seconds
    federation, layout = outcome.federation, fit.layout
    options, choices = float(fit.batch["alternative"].sum()), len(fit.batch["chosen"])
    return {
        "slowest_devices_s": sum(max(devices.values()) for devices in by_round.values()),
        "all_devices_s": sum(sum(devices.values()) for devices in by_round.values()),
        "central_s": outcome.central.seconds if outcome.central else None,
        "bytes": federation.bytes_up + federation.bytes_down,
        "central_bytes": FLOAT32_BYTES
        * int(options * len(layout.attributes) + choices * (len(layout.traits) + 1)),
    }


def _costs_table(costs: dict[str, float | None]) -> Table:
    megabytes = [(costs[key] or 0) / 1e6 for key in ("bytes", "central_bytes")]
    return Table(
        "Computation and bytes",
        ("", "Federated", "All data in one place"),
        [
            ("Training, as each round's slowest device (s)", costs["slowest_devices_s"], costs["central_s"]),
            ("Training, on all processors together (s)", costs["all_devices_s"], costs["central_s"]),
            ("Sent and received (MB)", *megabytes),
        ],
        "Processor time on this machine, without the coordinator's step, secure sums, votes or personalizing. "
        "With a network, the central "
        "time includes choosing a schedule. Federated bytes are all that was sent, keys and models included. "
        "Central bytes are the raw records, uploaded once.",
    )


def _notes(survey: Survey) -> list[str]:
    settings = survey.settings
    notes = [
        "The learning curve and the votes are on the choices that people train on: they have too few to spare."
    ]
    if survey.from_data:
        notes.append(
            f"The simulation took {', '.join(f'data.{key}' for key in survey.from_data)} from everyone's records, "
            "outside the privacy budget. A live job must state them: see details.taken_from_data in report.json."
        )
    if settings.test == "none":
        notes.append(
            "Nothing is held out. The fitted_ scores are on the training choices, and flatter every model."
        )
    if settings.test == "validation":
        notes.append("The scores are on a validation part. The test part was not used.")
    return notes
