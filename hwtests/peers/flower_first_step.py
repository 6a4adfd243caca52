"""Loads what a Flower client with PyTorch loads, and takes one Adam step on `traffic-mlp`."""

import importlib
import os
import sys
from types import ModuleType

import torch


def main() -> None:
    importlib.import_module("flwr.clientapp")
    sys.path.append(sys.argv[1])
    # Past the package's list of all models, which would cost the peer time and needs Wayside's libraries.
    package = sys.modules["model_export.models.traffic"] = ModuleType("traffic")
    package.__path__ = [f"{sys.argv[1]}/model_export/models/traffic"]
    from model_export.models.traffic.contract import BATCH_SIZE
    from model_export.models.traffic.plain import mlp

    recipe = mlp(int(sys.argv[2]))
    rows = torch.randint(len(next(iter(recipe.inputs.values()))), (BATCH_SIZE,))
    optimizer = torch.optim.Adam(recipe.module.parameters(), fused=True)
    forecast = recipe.module(*(tensor[rows] for tensor in recipe.inputs.values()))
    recipe.loss(forecast, *(tensor[rows] for tensor in recipe.targets.values())).backward()
    optimizer.step()
    os._exit(0)


if __name__ == "__main__":
    main()
