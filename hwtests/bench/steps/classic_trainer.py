"""Runs in the classic environment: `classic_trainer.py FOLDER RATE` trains from the set in FOLDER.

For each line that it reads, it steps through FOLDER/batches.npz and prints its CPU seconds and losses.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np

# Wayside is not installed in that environment.
GENERATOR = Path(__file__).resolve().parents[3] / "model_export" / "classic" / "generate.py"


def main(folder: Path, learning_rate: float) -> None:
    _, module, optimizer = runpy.run_path(str(GENERATOR))["open_set"](folder)
    optimizer.set_learning_rate(learning_rate)
    arrays = np.load(folder / "batches.npz")
    batches = list(zip(*(arrays[name] for name in module.input_names()), strict=True))
    for _ in sys.stdin:
        losses, start = [], time.process_time()
        for batch in batches:
            losses.append(module(*batch))
            optimizer.step()
            module.lazy_reset_grad()
        print(json.dumps([time.process_time() - start, [float(loss) for loss in losses]]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
