"""What Flower's server and clients do in either mode. The folder named by FOLDER_VARIABLE holds their orders."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwtests.peers.flower_rounds.records import Records, note_arrival

FOLDER_VARIABLE = "WAYSIDE_BENCH_FOLDER"
Weights = list[NDArray[np.float32]]


def orders() -> dict[str, Any]:
    """`records`, a file for each device; `rates`, one for each round; `steps`; and the server's `momentum`."""
    given: dict[str, Any] = json.loads((folder() / "orders.json").read_text())
    return given


def folder() -> Path:
    return Path(os.environ[FOLDER_VARIABLE])


def initial_weights() -> Weights:
    with np.load(folder() / "initial.npz") as stored:
        return list(stored.values())


class Trainer:
    """With no DataLoader, and the fused optimizer. A device without records never loads torch."""

    def __init__(self, device: int) -> None:
        self._orders, self._device = orders(), device
        self._records = Records(Path(self._orders["records"][device]))
        self._model: Any = None

    def fit(self, weights: Weights, round_: int) -> Weights:
        """`round_` counts from 1."""
        if not self._device:
            note_arrival(folder() / "arrivals", weights)
        if not self._records.examples:
            return weights
        import torch

        from hwtests.peers.flower_rounds.model import BATCH_SIZE, Gru, masked_l1

        model = self._model = self._model or Gru()
        for parameter, array in zip(model.parameters(), weights, strict=True):
            parameter.data.numpy()[:] = array
        optimizer = torch.optim.Adam(model.parameters(), self._orders["rates"][round_ - 1], fused=True)
        rng = np.random.default_rng([self._device, round_])
        drawn = self._records.sample(self._orders["steps"] * BATCH_SIZE, rng)
        columns = (torch.from_numpy(drawn[name]).split(BATCH_SIZE) for name in ("history", "change", "known"))
        for history, change, known in zip(*columns, strict=True):
            optimizer.zero_grad()
            masked_l1(model(history), change, known).backward()
            optimizer.step()
        return [parameter.detach().numpy() for parameter in model.parameters()]
