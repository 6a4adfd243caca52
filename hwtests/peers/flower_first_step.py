"""Loads what a Flower client with PyTorch loads, and takes one Adam step on the default traffic model."""

import importlib
import os
import sys

import torch


def main() -> None:
    importlib.import_module("flwr.clientapp")
    sys.path.append(sys.argv[1])
    from model_export.models.traffic import BATCH_SIZE, mlp

    recipe = mlp(int(sys.argv[2]))
    rows = torch.randint(len(next(iter(recipe.inputs.values()))), (BATCH_SIZE,))
    optimizer = torch.optim.Adam(recipe.module.parameters(), fused=True)
    forecast = recipe.module(*(tensor[rows] for tensor in recipe.inputs.values()))
    recipe.loss(forecast, *(tensor[rows] for tensor in recipe.targets.values())).backward()
    optimizer.step()
    os._exit(0)


if __name__ == "__main__":
    main()
