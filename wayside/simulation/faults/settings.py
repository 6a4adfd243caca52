"""The `faults` table: how many devices are hostile, which ones, and what they do."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from fleet_core.settings import Settings

Attack = Literal[
    "nan",
    "scale",
    "flip",
    "collude",
    "collude-fill",
    "alie",
    "intermittent",
    "backdoor",
    "miscalibrated",
    "stuck",
    "garbage",
    "false-shares",
    "drop",
    "drop-shares",
    "drop-upload",
    "drop-reveal",
    "votes",
]


class Faults(Settings, frozen=True):
    hostile: Annotated[float, Meta(ge=0, le=1)] = 0.0  # share of devices
    attack: Attack = "nan"
    strength: Annotated[float, Meta(gt=0, le=1e6)] | None = None  # a forged update's norm, in clips
    votes: Literal["honest", "veto", "force"] | None = None  # None: veto in the `votes` attack, else honest
    silent: bool = False  # a device that drops out says nothing, so each step waits for timing.answer_s

    def choose(self, names: Sequence[str], seed: int) -> list[str]:
        """The hostile devices, sorted: the nearest whole number of them, and one for any share above 0."""
        count = max(round(self.hostile * len(names)), int(self.hostile > 0))
        chosen = np.random.default_rng([seed, len(names)]).permutation(len(names))[:count]
        return sorted(sorted(names)[place] for place in chosen)

    @property
    def lie(self) -> int:
        """The sign of hostile devices' votes; 0 if they tell the truth."""
        votes = self.votes or ("veto" if self.attack == "votes" else "honest")
        return {"honest": 0, "veto": -1, "force": 1}[votes]
