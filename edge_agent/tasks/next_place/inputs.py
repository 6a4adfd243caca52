"""A person's visits as a model's inputs. They are worked out when needed, so a device stores only the visits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.intake.checkins import Visits
from edge_agent.tasks.next_place.features import UNKNOWN_KM, describe
from edge_agent.tasks.next_place.surroundings import Surroundings
from fleet_core.arrays import Batch, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.next_place import CATEGORY_ROWS, LAYOUT, STEPS


class Inputs:
    def __init__(self, visits: Visits, surroundings: Surroundings, manifest: Manifest) -> None:
        if manifest.settings.get("layout") != LAYOUT:
            raise InputError(
                f"{manifest.name} is not a next-place model of this version. Export it again, or update the agent"
            )
        self.visits, self.surroundings = visits, surroundings
        self.trail, self.rows = surroundings.trail(visits)
        self._place_rows = int(manifest.settings.get("place_rows", 0))

    def batch(self, at: Indices) -> Batch:
        """For predicting these visits. `at` may be one past the last, whose `chosen` is then all zeros."""
        slots, features = describe(self.trail, at)
        filled, target = slots >= 0, np.append(self.trail.place, -2)[at]
        batch = {
            "features": features,
            "filled": filled.astype(np.float32),
            "chosen": (slots == target[:, None]).astype(np.float32),
            "row": np.where(filled, self.rows[slots], -1),
        }
        return batch | self._sequences(at, slots) if self._place_rows else batch

    def _sequences(self, at: Indices, slots: Indices) -> dict[str, NDArray[Any]]:
        """The last visits, oldest first, and how far each lies from the newest in time and space."""
        trail, steps = self.trail, at[:, None] + np.arange(-STEPS, 0)
        visit = steps.clip(0)
        places, local = trail.place[visit], trail.local_hours[visit].astype(np.int64)
        keys = self.surroundings.place_keys[self.rows] % self._place_rows
        kinds = self.surroundings.category_keys[self.rows] % CATEGORY_ROWS
        km = np.linalg.norm(trail.points_km[places] - trail.points_km[places[:, -1:]], axis=2)
        days = (trail.hours[visit[:, -1:]] - trail.hours[visit]) / 24
        return {
            "past": np.stack([keys[places], kinds[places], local % 24 + 24 * (local % 168 >= 120)], axis=2),
            "gaps": np.stack([days, np.nan_to_num(km, nan=UNKNOWN_KM), steps >= 0], axis=2).astype(
                np.float32
            ),
            "candidates": np.stack([keys[slots], kinds[slots]], axis=2) * (slots >= 0)[..., None],
        }
