"""One person's heat maps, and the community that they fall in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edge_agent.intake.checkins import TEST, TRAIN, VALIDATION, Catalogue, Visits
from edge_agent.tasks.communities.grid import Grid
from edge_agent.tasks.examples import Examples, Measures, Parts, size
from edge_agent.tasks.task import Predict
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError

TESTED, HELD_OUT = 0.2, 0.125  # of all check-ins, and then of the rest
CELLS_SHOWN = 5


def heat_of(visits: Visits, catalogue: Catalogue, grid: Grid) -> Floats:
    """(1, cells): the root of each cell's share of the visits, so its norm is 1. (0, cells) with none on the map."""
    rows, which = np.unique(visits.place, return_inverse=True)
    points = np.stack([catalogue.latitude[rows], catalogue.longitude[rows]], axis=1)
    counts = grid.count(points, np.bincount(which, visits.count, len(rows)).astype(np.int64))
    return np.sqrt(counts / max(counts.sum(), 1), dtype=np.float32)[None][: int(counts.any())]


def shares_of(maps: Floats) -> Floats:
    """Mean heat maps as shares of visits. Noise may have left values below zero."""
    squares = maps.clip(0) ** 2
    return np.asarray(squares / (squares.sum(axis=-1, keepdims=True) + 1e-12))


class HeatMaps(Examples):
    """The model sees the earlier visits, and the community's map is scored on the later ones."""

    def __init__(
        self, visits: Visits, catalogue: Catalogue, manifest: Manifest, testing: bool, split: bool
    ) -> None:
        self.grid, self.communities = Grid.parse(str(manifest.settings["grid"])), manifest.spans[0].shape[0]
        parts = visits.part.copy() if testing and split else np.full(len(visits), TRAIN)
        if testing and not split:
            parts[len(parts) - int(TESTED * len(parts)) :] = TEST
        if not (parts == VALIDATION).any():
            known = np.flatnonzero(parts == TRAIN)
            parts[known[len(known) - int(HELD_OUT * len(known)) :]] = VALIDATION
        heat, *later = (
            heat_of(visits.take(parts == n), catalogue, self.grid) for n in (TRAIN, VALIDATION, TEST)
        )
        held = ({"heat": heat[: len(one)], "later": one[: len(heat)]} for one in later)
        super().__init__(Parts({"heat": heat}, *held))
        self._whole = heat_of(visits, catalogue, self.grid)

    def measure(self, output: Floats, batch: Batch) -> Measures:
        """The Bhattacharyya coefficient: 1 for the same map, and 0 for maps with no cell in common."""
        return {"overlap": (np.sqrt(shares_of(output[:, -len(self.grid) :])) * batch["later"]).sum(axis=1)}

    def error(self, output: Floats, batch: Batch) -> Floats:
        return np.asarray(1 - self.measure(output, batch)["overlap"]).clip(0)

    def baselines(self, batch: Batch) -> Mapping[str, Floats]:
        return {"even_map": np.ones_like(batch["heat"]), "own_earlier_map": batch["heat"]}

    def test(self, predict: Predict) -> Measures:
        batch = self.parts.test
        if not size(batch):
            return {}
        both = predict({"heat": np.concatenate([batch["heat"], batch["later"]])})
        earlier, later = both[:, : self.communities].argmax(axis=1)
        return {**self.measure(both[:1], batch), "steadiness": np.array([earlier == later])}

    def predictions(self, predict: Predict) -> Mapping[str, Any]:
        shares = predict(self.parts.train)[:, : self.communities]
        return {"community": shares.argmax(axis=1) + 1, "membership": shares.max(axis=1)}

    def disclose(self, predict: Predict, weights: Floats) -> Floats:
        return self.parts.train["heat"]

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        if question:
            raise InputError("this task takes no arguments. Ask with {}")
        if not len(self._whole):
            raise InputError(
                "none of this person's check-ins lies on the job's map, so they are in no community"
            )
        (output,) = predict({"heat": self._whole})
        memberships, usual = output[: self.communities], shares_of(output[-len(self.grid) :])
        return {
            "community": int(memberships.argmax()) + 1,
            "memberships": [round(share, 4) for share in memberships.tolist()],
            "its_cells": [
                {"bounds": self.grid.boxes[cell].ravel().tolist(), "share": round(float(usual[cell]), 4)}
                for cell in np.argsort(-usual)[:CELLS_SHOWN]
            ],
        }
