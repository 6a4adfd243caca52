"""One person's drives as the model's inputs: how they are scored, their own model, and their estimates."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.intake.traces.questions import moment, positions
from edge_agent.intake.whereabouts import centre_of, clock_offsets_s
from edge_agent.tasks.examples import Examples, Measures, Parts, rows, size
from edge_agent.tasks.task import Predict
from edge_agent.tasks.travel_time.averages import Averages, free_s
from edge_agent.tasks.travel_time.drives import Drives, TravelTimeData
from edge_agent.tasks.travel_time.routes import clock_of, hours_of, on_cells, on_streets, streets_at
from fleet_core.arrays import Batch, Doubles, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError

LUCK = 0.15  # how one drive differs from the usual, on a log scale
MOST_WAYPOINTS = 2000


def inputs_for(amounts: Doubles, areas: Doubles, hours: Doubles) -> dict[str, NDArray[Any]]:
    return {
        "amounts": amounts.astype(np.float32),
        "areas": areas.astype(np.float32),
        "clock": clock_of(hours),
    }


def driver_model(batch: Batch, expected_s: Floats, spreads: tuple[float, float, float, float]) -> Floats:
    """The person's own weights, by robust ridge regression on what the shared model leaves unexplained.

    `spreads` are those of the priors on their pace overall, and by kind of road, area and time of day.
    """
    shares = batch["amounts"] / batch["amounts"].sum(axis=1, keepdims=True)
    blocks = [np.ones((len(shares), 1)), shares, batch["areas"], batch["clock"]]
    scale = np.repeat(spreads, [block.shape[1] for block in blocks])
    design, residual = np.concatenate(blocks, axis=1) * scale, np.log(batch["seconds"] / expected_s)
    weight, own = np.ones(len(residual)), np.zeros(len(scale))
    for _ in range(3):
        weighted = design.T * weight
        own = np.linalg.solve(weighted @ design + LUCK**2 * np.eye(len(scale)), weighted @ residual)
        weight = 1 / np.maximum(np.abs(residual - design @ own) / LUCK, 1)
    return np.asarray(own * scale, np.float32)


class DriveExamples(Examples):
    """Everyone's test drives come after everyone's training drives. Votes are on the latter."""

    def __init__(self, drives: Drives, settings: TravelTimeData, averages: Averages | None) -> None:
        self._settings, self._averages = settings, averages
        batch = inputs_for(drives.amounts, drives.areas, hours_of(drives.depart_s))
        batch |= {
            "seconds": drives.seconds.astype(np.float32),
            "length_m": drives.length_m,
            "depart_s": drives.depart_s,
        }
        earlier = drives.depart_s < (averages.tested_from_s if averages else np.inf)
        super().__init__(Parts(rows(batch, earlier), rows(batch, earlier), rows(batch, ~earlier)))

    def measure(self, output: Floats, batch: Batch) -> Measures:
        missed_s = np.abs(output - batch["seconds"])
        return {"mae": missed_s, "mape": 100 * missed_s / batch["seconds"]}

    def baselines(self, batch: Batch) -> Mapping[str, Floats]:
        """Their own speed comes first: votes read that one, and the rest are from other people's drives."""
        train, length_m = self.parts.train, batch["length_m"]
        own = train["seconds"].sum() / train["length_m"].sum() if self.examples else None
        if not (averages := self._averages):
            return {"own_average_speed": own * length_m} if own else {}
        hour = hours_of(batch["depart_s"]).astype(np.int64)
        simple: dict[str, NDArray[Any]] = {
            "own_average_speed": (own or averages.pace) * length_m,
            "average_speed": averages.pace * length_m,
            "average_speed_by_hour": averages.pace_by_hour[hour] * length_m,
        }
        by_map: dict[str, NDArray[Any]] = {
            "map_speeds_by_hour": averages.stretch_by_hour[hour] * free_s(batch["amounts"])
        }
        return simple | by_map if self._settings.graph else simple

    def predictions(self, predict: Predict) -> Mapping[str, ArrayLike]:
        if not size(test := self.parts.test):
            return {}
        return {
            "depart": np.datetime_as_string(test["depart_s"].astype(np.int64).astype("datetime64[s]")),
            "length_m": test["length_m"].round(),
            "seconds": test["seconds"],
            "predicted_s": predict(test).round(1),
        }

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        settings, line = self._settings, positions(question.get("route"), "route")
        if unknown := question.keys() - {"route", "depart"}:
            raise InputError(f'unknown key {min(unknown)[:40]!r}. Give "route", and perhaps "depart"')
        if len(line) > MOST_WAYPOINTS:
            raise InputError(f'give "route" as at most {MOST_WAYPOINTS:,} points')
        time_s, offset_s = moment(
            question.get("depart", datetime.now(UTC).isoformat()), "depart", settings.timezone
        )
        local_s = time_s + (
            clock_offsets_s(np.array([time_s]), centre_of(line)[1], None)
            if np.isnan(offset_s)
            else np.array([offset_s])
        )
        if settings.graph:
            route = on_streets(streets_at(settings.graph), line, settings.cell_m, stray=True)
        elif len(line) == 2:
            raise InputError(
                "without a map, two points are no route. Give points along the way, or set data.graph"
            )
        else:
            route = on_cells(line, settings.cell_m)
        if not route:
            raise InputError("the route leaves the map. Check that lat and lon are not swapped")
        seconds = predict(inputs_for(route.amounts[None], route.areas[None], hours_of(local_s)))[0]
        depart = str(local_s.astype(np.int64).astype("datetime64[s]")[0])
        return {"seconds": round(float(seconds), 1), "length_m": round(route.length_m), "depart": depart}
