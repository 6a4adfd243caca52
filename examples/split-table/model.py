import torch

import wayside
from fleet_core.artifact.staging import Call, Exchange
from model_export.stages import Staged


def build():
    top = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(4, 1), torch.nn.Flatten(0))
    body = torch.nn.ModuleDict({"bottom": torch.nn.Linear(2, 4), "top": top})
    plan = [
        Call("bottom", ("columns",), ("map",)),
        Exchange("gather", "map", "total"),
        Call("top", ("total",), ("odds",), hub=True),
    ]
    loss = torch.nn.functional.binary_cross_entropy_with_logits
    inputs, targets = {"columns": torch.rand(4, 2)}, {"label": torch.rand(4)}
    return wayside.Recipe(Staged(body, ("columns",), plan, "odds"), loss, inputs, targets)
