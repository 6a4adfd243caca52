"""Starts as `wayside agent run` does, cuts a batch from readings, and takes one step on the artifact given."""

import importlib
import os
import sys
from pathlib import Path


def main() -> None:
    importlib.import_module("wayside.cli.main")
    importlib.import_module("edge_agent.daemon.start").start_lean()
    importlib.import_module("edge_agent.daemon.agent")
    import numpy as np

    from edge_agent.intake.series import Series
    from edge_agent.tasks.traffic import TrafficData
    from edge_agent.training.engine import Engine
    from fleet_core.artifact.folder import load_artifact

    artifact, rng, steps = load_artifact(Path(sys.argv[1])), np.random.default_rng(0), 7 * 288
    names = tuple(map(str, range(int(artifact.manifest.settings["sensors"]))))
    times = (300 * np.arange(steps)).astype("datetime64[s]")
    series = Series(names, 40 + 20 * rng.random((steps, len(names)), np.float32), times, 300)
    batch = TrafficData(series, None, artifact.manifest).sample(128, rng)
    engine = Engine(artifact)
    loss = engine.train(engine.start(artifact.weights), batch, 128, 1e-3)
    os._exit(0 if loss > 0 else 1)


if __name__ == "__main__":
    main()
