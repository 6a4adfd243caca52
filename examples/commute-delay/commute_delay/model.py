import torch

import wayside


class Delay(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.causes = torch.nn.Linear(3, 1, bias=False)
        self.habit = torch.nn.Parameter(torch.zeros(1))

    def forward(self, trip):
        return self.causes(trip)[:, 0] + self.habit


def build():
    inputs, targets = {"trip": torch.rand(4, 3)}, {"delay": torch.rand(4)}
    return wayside.Recipe(Delay(), torch.nn.functional.l1_loss, inputs, targets, personal=("habit",))
