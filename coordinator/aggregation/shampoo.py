"""Whitens each matrix's mean gradient on both sides, as Shampoo does (Gupta, Koren and Singer 2018).

A round gives one gradient and is dear, while the coordinator's own time is cheap. So each step is preconditioned, and
a small network needs tens of rounds where Adam needs hundreds.
"""

import numpy as np

from fleet_core.arrays import Doubles, Floats

DECAY = 0.9  # of the second moments
FLOOR = 1e-5  # on their eigenvalues, as a share of the largest
MOST_WHITENED = 512  # a longer side is left as it is


def sides_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """A parameter as a matrix."""
    return (shape[0], int(np.prod(shape[1:]))) if shape else (1, 1)


def memory_for(shape: tuple[int, ...]) -> int:
    """How many numbers `whiten` keeps for a parameter."""
    return sum(side**2 for side in sides_of(shape) if side <= MOST_WHITENED)


def whiten(heading: Doubles, gradient: Doubles, memory: Floats, noise: float) -> Doubles:
    """`heading`, preconditioned, with a root mean square of 1. It adds `gradient` to `memory` in place.

    Both are matrices. `noise` is the standard deviation in each value of the gradient: whatever is fainter stays so.
    """
    for _ in range(2):
        side, across = gradient.shape
        if side <= MOST_WHITENED:
            moment, memory = memory[: side**2].reshape(side, side), memory[side**2 :]
            moment += (1 - DECAY) * (gradient @ gradient.T - moment)
            values, vectors = np.linalg.eigh(moment.astype(np.float64))
            floor = FLOOR * values[-1] + (side + across) * noise**2 + 1e-30
            heading = vectors / np.sqrt(values.clip(0) + floor) @ (vectors.T @ heading)
        heading, gradient = heading.T, gradient.T
    whitened: Doubles = heading / (np.sqrt(np.mean(heading**2)) + 1e-30)
    return whitened
