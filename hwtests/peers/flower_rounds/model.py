"""The GRU that both sides train: two layers of 64, from 12 readings to the next 12."""

import torch
from torch import Tensor, nn

BATCH_SIZE = 64
STEPS_EACH_WAY = 12


class Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(1, 64, num_layers=2, batch_first=True)
        self.head = nn.Linear(64, STEPS_EACH_WAY)

    def forward(self, history: Tensor) -> Tensor:
        """The changes from the last reading."""
        change: Tensor = self.head(self.gru(history.unsqueeze(2))[1][-1])
        return change


def masked_l1(forecast: Tensor, change: Tensor, known: Tensor) -> Tensor:
    return torch.mean((forecast - change).abs() * known)
