"""FedGTP's ablation and the hub baselines on one network, and how much their exchanges reveal.

    python -m hwtests.studies.lockstep SPEEDS GRAPH [VARIANT...] [--set data.start=... --set data.step=5min]

The parties run the agent's own staged passes, but in one process: sums are exact and unmasked, and each round
ends in a plain mean. That leaves out transport, compression and promotion, which `wayside simulate` has.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.intake.graph import read_graph
from edge_agent.intake.reader import read_series
from edge_agent.intake.series import Series
from edge_agent.lockstep.table import run_together
from edge_agent.tasks.traffic import Errors, TrafficData
from edge_agent.training.engine import Engine
from edge_agent.training.staged import Passes
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.artifact.passes import Swap
from fleet_core.artifact.staging import Kind
from fleet_core.settings import load_settings
from hwtests.studies.rebuilding_sums import rebuilding_errors
from model_export.catalog import build_artifact
from wayside.simulation.settings import Simulation
from wayside.simulation.traffic.districts import split_sensors

JOB = Path(__file__).parents[2] / "examples" / "lockstep.toml"
DEVICES = 8
VARIANTS: dict[str, tuple[str, dict[str, int]]] = {
    "alone": ("traffic-agcrn", {}),
    "sprtrelu": ("fedgtp-sprtrelu", {}),
    "adptpolu-2": ("fedgtp-adptpolu", {"order": 2}),
    "adptpolu-3": ("fedgtp-adptpolu", {"order": 3}),
    "adptpolu-4": ("fedgtp-adptpolu", {"order": 4}),
    "central": ("traffic-agcrn", {}),
    "split-gcn": ("traffic-split-gcn", {}),
    "cnfgnn": ("traffic-cnfgnn", {}),
}


class Party:
    def __init__(self, engine: Engine, weights: Floats, data: TrafficData, seat: int) -> None:
        self.engine, self.weights, self.data, self.seat = engine, weights.copy(), data, seat
        self.sent: list[Floats] = []  # in the last exchange of each pass, as is `received`
        self.received: list[Floats] = []

    def train(self, simulation: Simulation, round_: int, exchange: Swap) -> None:
        size, rate = simulation.training.batch_size, simulation.job().learning_rate(round_)
        rng = np.random.default_rng([simulation.seed, round_])  # the same windows at every party
        state, examples = (
            self.engine.start(self.weights),
            self.data.sample(simulation.training.most_steps * size, rng),
        )
        trainer = Passes(self.engine, exchange, hub=not self.seat) if self.staged else self.engine
        trainer.train(state, examples, size, rate)
        self.weights = state.weights

    @property
    def staged(self) -> bool:
        return self.engine.manifest.staging is not None

    def forecast(self, origins: Indices, together: bool, exchange: Swap) -> Floats:
        predict = partial(self._predict, exchange) if together else partial(self.engine.predict, self.weights)
        return self.data.forecast(predict, origins)

    def _predict(self, exchange: Swap, batch: Batch) -> Floats:
        last: dict[str, Floats] = {}

        def noted(kind: Kind, values: Floats | None, shape: tuple[int, ...], bound: float) -> Floats | None:
            result = exchange(kind, values, shape, bound)
            assert result is not None
            if kind != "spread" and values is not None:
                last["sent"] = values
            if kind == "sum" or (kind == "gather") == (not self.seat):
                last["received"] = result - last["sent"] if kind == "sum" else result
            return result

        predictions = []
        for first in range(0, len(batch["readings"]), 64):
            rows = {name: array[first : first + 64] for name, array in batch.items()}
            predictions.append(Passes(self.engine, noted, hub=not self.seat).predict(self.weights, rows))
            self.sent.append(last["sent"])
            self.received.append(last["received"])
        return np.concatenate([one for one in predictions if one is not None])


def study(name: str, simulation: Simulation, series: Series, graph: Floats) -> dict[str, Any]:
    began, (model, options) = time.process_time(), VARIANTS[name]
    columns = split_sensors(len(series.sensors), 1 if name == "central" else DEVICES, graph)
    roads: dict[str, Any] = (
        {"graph": graph, "nodes": series.sensors} if model.endswith(("gcn", "gnn")) else {}
    )
    asked = {**simulation.options, **options}
    artifact = build_artifact(
        model, seed=simulation.seed, asked=asked, sensors=max(map(len, columns)), **roads
    )
    engine, shared = Engine(artifact), slice(artifact.manifest.shared)
    parties = [
        Party(engine, artifact.weights, TrafficData(series.select(own), None, artifact.manifest), seat)
        for seat, own in enumerate(columns)
    ]

    def everywhere(work: Callable[..., Any], *arguments: object) -> list[Any]:
        return run_together([partial(work, party, *arguments) for party in parties])

    def errors(origins: Indices, together: bool) -> dict[str, float]:
        forecast = np.concatenate(everywhere(Party.forecast, origins, together), axis=2)
        metrics = Errors.of(forecast, series.values[:, np.concatenate(columns)], origins).metrics()
        return {key: round(metrics[key], 3) for key in ("mae", "rmse")}

    for round_ in range(simulation.rounds):
        everywhere(Party.train, simulation, round_)
        mean = np.mean([party.weights[shared] for party in parties], axis=0)
        for party in parties:
            party.weights[shared] = mean
    split, staged = parties[0].data.split, parties[0].staged
    row: dict[str, Any] = {"variant": name}
    if staged:
        everywhere(Party.forecast, split.train, True)
    row["validation"] = errors(split.validation, staged)
    if staged:
        row["rebuilding"] = _rebuilding(parties, columns, series)
        row["test_group_silent"] = errors(split.test, False)
    return row | {"test": errors(split.test, staged), "cpu_s": round(time.process_time() - began)}


def _rebuilding(parties: Sequence[Party], columns: Sequence[Indices], series: Series) -> dict[str, Any]:
    """The third device is the victim, and the second looks on. The first is the hub, if there is one."""
    split, staging = parties[0].data.split, parties[0].engine.manifest.staging
    origins = np.concatenate([split.train, split.validation])
    own = series.values[origins[:, None] - np.arange(1, 4)][:, :, columns[1]]
    views = {
        "member_without_the_exchange": [own],
        "member": [own, np.concatenate(parties[1].received)],
        "all_other_members": [np.concatenate(parties[2].sent)],
    }
    if staging and staging.has_hub:
        views["hub"] = [np.concatenate(parties[0].received)[:, columns[2]]]
        views["member"][1] = views["member"][1][:, columns[2]]
        del views["all_other_members"]
    return rebuilding_errors(series.select(columns[2]), origins - 1, len(split.train), views)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speeds", type=Path)
    parser.add_argument("graph", type=Path)
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    simulation = load_settings(Simulation, JOB, arguments.set)
    series = read_series([arguments.speeds], simulation.data)
    graph = read_graph(arguments.graph, series.sensors, simulation.data)
    for name in arguments.variants:
        print(json.dumps(study(name, simulation, series, graph)), flush=True)


if __name__ == "__main__":
    main()
