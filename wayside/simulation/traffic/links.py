"""Which links between devices matter: each device's validation error while another is left out of the sums.

It takes every device's records and personal weights, so only a simulation can do it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_agent.lockstep.table import run_together
from edge_agent.tasks.traffic.windows import Windows
from edge_agent.training.engine import Engine
from edge_agent.training.staged import Passes
from fleet_core.arrays import Batch, Doubles, Floats, Indices
from fleet_core.artifact.passes import Swap, alone
from fleet_core.artifact.staging import Kind

WINDOWS = 64
MOST_BLOCKS = 8  # of devices that are left out together, each of which costs one pass of the whole fleet


@dataclass(frozen=True)
class Links:
    """Rises in error are shares of the error with all links."""

    blocks: list[list[int]]  # of devices, by number
    rise: Doubles  # (blocks, blocks): at the first, without the second; on the diagonal, without all others
    rise_alone: float  # over the fleet, with no links at all


def weigh_links(engine: Engine, devices: Sequence[Windows], weights: Sequence[Floats]) -> Links:
    """The first device is the hub, if the model has one."""
    first, end = devices[0].extent("validation")
    keys = np.unique(np.linspace(first, end - 1, WINDOWS).round().astype(np.int64))
    blocks = [block.tolist() for block in np.array_split(range(len(devices)), min(len(devices), MOST_BLOCKS))]

    def errors(left_out: Collection[int]) -> Doubles:
        parties = [
            partial(_error, engine, own, weights[seat], keys, seat, seat in left_out)
            for seat, own in enumerate(devices)
        ]
        return by_block(run_together(parties))

    def by_block(found: Sequence[float]) -> Doubles:
        return np.array([sum(found[seat] for seat in block) for block in blocks])

    whole = np.maximum(errors(()), 1e-12)
    apart = by_block(
        [_error(engine, own, w, keys, 0, False, alone) for own, w in zip(devices, weights, strict=True)]
    )
    rise = np.column_stack([errors(block) for block in blocks]) / whole[:, None] - 1
    np.fill_diagonal(rise, apart / whole - 1)
    return Links(blocks, rise, float(apart.sum() / whole.sum() - 1))


def _error(
    engine: Engine, own: Windows, weights: Floats, keys: Indices, seat: int, mute: bool, exchange: Swap
) -> float:
    def swap(kind: Kind, values: Floats | None, shape: tuple[int, ...], bound: float) -> Floats | None:
        quiet = mute and values is not None and kind != "spread"
        return exchange(kind, np.zeros(shape, np.float32) if quiet else values, shape, bound)

    def predict(batch: Batch) -> Floats:
        found = Passes(engine, swap, hub=not seat).predict(weights, batch)
        assert found is not None
        return found

    score = own.score_at(predict, keys)
    return score.error if score else 0.0
