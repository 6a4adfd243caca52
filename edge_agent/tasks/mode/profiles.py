"""The starting point: how each mode usually moves, from common knowledge and fitted to nobody's data.

Under privacy noise some fifty people can correct a model, but not teach it from nothing.
"""

import numpy as np

from edge_agent.intake.traces.trace import MODES
from edge_agent.tasks.mode.features import Features
from fleet_core.arrays import Batch, Doubles

# One kind of travel a column. The first five are the modes' usual ones; then come the motorway, the underground
# and the long-distance train. Each cell is a typical value and a spread, which is on a log scale but for shares.
KINDS = ("walk", "bike", "bus", "car", "train", "car", "train", "train")
SHARES = np.array([0.41, 0.16, 0.19, 0.13, 0.035, 0.025, 0.035, 0.015])
_TABLE = """
top_speed              1.65 .28   4.3 .25    10 .3      14 .3      17.5 .25   24 .2      12 .35     35 .4
evenness               .75 .22    .78 .18    .58 .3     .62 .3     .7 .3      .8 .2      .9 .22     .82 .2
peak                   1.22 .22   1.12 .11   1.2 .14    1.17 .13   1.1 .11    1.08 .08   1.15 .22   1.07 .08
gap_share              .05 .2     .03 .17    .03 .17    .03 .17    .1 .25     .03 .17    .88 .2     .15 .3
stop_share             .15 .17    .1 .12     .27 .14    .18 .14    .17 .12    .06 .08    .1 .13     .1 .1
stops_per_km           2.2 .9     1.1 .7     1.8 .45    1.1 .5     .85 .35    .45 .35    .5 .5      .35 .25
longest_run            350 .9     1000 .8    1200 .65   2400 .8    2100 .55   11000 .9   4500 .8    40000 1.2
slow_share             .98 .1     .5 .3      .27 .17    .17 .15    .13 .13    .05 .08    .1 .17     .04 .08
velocity_change_share  .35 .2     .25 .15    .52 .15    .4 .16     .36 .15    .15 .12    .15 .15    .08 .08
acceleration           .46 .5     .4 .4      .56 .3     .46 .35    .44 .35    .23 .45    .22 .9     .11 .6
heading_change_share   .42 .22    .2 .14     .13 .1     .14 .1     .05 .07    .05 .06    .05 .08    .02 .05
length                 600 1      1900 .85   4200 .9    6000 .85   8000 .75   25000 .9   7000 .75   100000 1.3
straightness_share     .67 .25    .72 .2     .78 .17    .73 .18    .83 .14    .75 .18    .85 .14    .85 .13
interval               5 1        5 1        5 1        5 1        5 1        5 1        5 1        5 1
"""
_ROWS = {name: cells for name, *cells in map(str.split, _TABLE.strip().splitlines())}
TYPICAL, SPREAD = (
    np.array([_ROWS[name] for name in Features._fields], np.float64).reshape(-1, len(KINDS), 2).T
)
TYPICAL = np.where([name.endswith("_share") for name in Features._fields], TYPICAL, np.log(TYPICAL))

# Three judges each read the features up to one of these, and are believed this much: features overlap.
JUDGES = {"gap_share": 0.8, "acceleration": 0.35, "interval": 0.5}
TAILS = 4.0  # degrees of freedom of Student's t
BLURRED_S = 25.0  # with fixes this far apart, stops and acceleration count half
LEAST_VOTE = -9.0

_OF_MODE = np.array([[kind == mode for mode in MODES] for kind in KINDS], np.float64)
USUAL_MIX = SHARES @ _OF_MODE


def judged(features: Doubles) -> Batch:
    """The model's inputs for (n, features): the judges' `votes` (n, 3, modes), which add up to log odds, and the
    `deviations` (n, modes, features) from each mode's profile."""
    distance = (features[:, None, :] - TYPICAL) / SPREAD
    fit = -(TAILS + 1) / 2 * np.log1p(distance**2 / TAILS) - np.log(SPREAD)
    firsts = [0, *(Features._fields.index(last) + 1 for last in JUDGES)][:-1]
    evidence = np.add.reduceat(fit, firsts, axis=2) * list(JUDGES.values())
    evidence[:, :, 1] /= 1 + (np.exp(features[:, -1:]) / BLURRED_S) ** 2
    so_far = evidence.cumsum(axis=2).transpose(0, 2, 1)
    by_kind = np.exp(so_far - so_far.max(axis=2, keepdims=True)) * SHARES + 1e-30
    by_mode = by_kind @ _OF_MODE
    odds = np.maximum(np.log(by_mode / by_mode.max(axis=2, keepdims=True)), LEAST_VOTE)
    deviations = 2.5 * np.tanh(distance[:, : len(MODES)] / 2.5)
    return {
        "votes": np.diff(odds, axis=1, prepend=0).astype(np.float32),
        "deviations": deviations.astype(np.float32),
    }
