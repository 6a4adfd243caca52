"""Runs in the classic environment: `python generate.py FOLDER` turns two loss graphs into the classic set.

FOLDER holds train.onnx, eval.onnx, plan.json and batch.npz. The set goes to FOLDER/set, and its gradients on
the batch, with dropout off, to FOLDER/gradients.npz.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx


def training_module(name: str) -> Any:
    """Imports `onnxruntime.training.<name>` without the parts that would need torch installed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for unused in ("amp", "optim", "ortmodule"):
        sys.modules.setdefault(f"onnxruntime.training.{unused}", ModuleType(unused))
    return importlib.import_module(f"onnxruntime.training.{name}")


def open_set(folder: Path) -> tuple[Any, Any, Any]:
    """The checkpoint, module and optimizer of a classic set, on one thread."""
    api = training_module("api")
    options = importlib.import_module("onnxruntime").SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, folder / "eval_model.onnx", "cpu", options)
    return state, module, api.Optimizer(folder / "optimizer_model.onnx", module)


def _generate(source: Path, plan: dict[str, Any], out: Path) -> None:
    optimizers = training_module("onnxblock.optim")
    adam = plan["optimizer"] == "adam"
    out.mkdir()
    training_module("artifacts").generate_artifacts(
        onnx.load(source),
        requires_grad=plan["parameters"],
        optimizer=optimizers.AdamW(eps=1e-8, weight_decay=plan["weight_decay"]) if adam else optimizers.SGD(),
        artifact_directory=out,
    )


def main(folder: Path) -> None:
    plan = json.loads((folder / "plan.json").read_text())
    _generate(folder / "train.onnx", plan, folder / "set")
    _generate(folder / "eval.onnx", plan, folder / "without-dropout")
    state, module, _ = open_set(folder / "without-dropout")
    batch = np.load(folder / "batch.npz")
    module(*(batch[name] for name in module.input_names()))
    np.savez(folder / "gradients.npz", *(state.parameters[name].grad for name in plan["parameters"]))
    (folder / "without-dropout" / "eval_model.onnx").replace(folder / "set" / "eval_model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
