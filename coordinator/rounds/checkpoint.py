"""What a job must remember across a restart, and how it takes up again.

There are two parts. `Promises` is small, and is stored before any ticket or invitation leaves. `Progress` holds
the weights, and is stored with each round and verdict.
"""

from typing import Literal

import msgspec

from coordinator.aggregation.optimizer import Optimizer
from coordinator.rounds.run import JobRun
from coordinator.rounds.versions import Versions
from fleet_core.arrays import pack_weights, unpack_weights
from fleet_core.job.spec import ERA
from fleet_core.protocol.messages import Patch


class Promises(msgspec.Struct, frozen=True):
    cohorts: int
    spent: dict[str, float]
    seated: set[str]  # in the round that is open
    present: set[str]
    groups: list[tuple[str, ...]]
    trials: int
    trial_due: bool
    trial_open: bool
    format: Literal[1] = 1


class StoredModel(msgspec.Struct, frozen=True, kw_only=True):
    """The global model or a region's, with its optimizer."""

    weights: bytes
    published: bytes
    served: bytes
    patches: tuple[Patch, ...]
    velocity: bytes
    squares: bytes
    steps: int


class Progress(StoredModel, frozen=True, kw_only=True):
    round: int
    finished: bool
    version: int
    served_version: int
    clip: float
    usual_clip: float
    referee: bytes
    regions: dict[str, StoredModel] = {}
    homes: dict[str, str | None] = {}
    format: Literal[1] = 1


def promises_of(run: JobRun) -> Promises:
    roster, promotions = run.roster, run.promotions
    return Promises(
        cohorts=run.cohorts.issued,
        spent=dict(run.pacing.spent),
        seated=set(roster.had_turn),
        present=roster.holdings.keys() | roster.expected_back,
        groups=list(promotions.electorate.groups),
        trials=promotions.held,
        trial_due=promotions.due,
        trial_open=promotions.trial is not None,
    )


def progress_of(run: JobRun) -> Progress:
    versions, optimizers = run.versions, run.regions.optimizers
    return Progress(
        **msgspec.structs.asdict(_stored(versions, run.optimizer)),
        round=run.round,
        finished=run.finished,
        version=versions.number,
        served_version=versions.served_number,
        clip=run.pacing.clip,
        usual_clip=run.pacing.usual_clip,
        referee=run.referee.state(),
        regions={name: _stored(branch, optimizers[name]) for name, branch in versions.branches.items()},
        homes=dict(run.regions.homes),
    )


def resume(run: JobRun, promises: Promises, progress: Progress, floor: int = 0) -> None:
    """Brings a new `run` to where the stored one was. Its next numbers lie above `floor`."""
    pacing, promotions = run.pacing, run.promotions
    run.round, run.finished = progress.round, progress.finished
    _restore(run.versions, run.optimizer, progress, progress, floor)
    for name, stored in progress.regions.items():
        run.regions.found(name)
        _restore(run.versions.branches[name], run.regions.optimizers[name], stored, progress, floor)
    run.regions.homes.update(progress.homes)
    pacing.clip, pacing.usual_clip = progress.clip, progress.usual_clip
    pacing.spent.update(promises.spent)
    run.referee.restore(progress.referee)
    run.cohorts.issued = max(promises.cohorts, floor)
    run.roster.expect(promises.present)
    promotions.electorate.groups, promotions.held = list(promises.groups), promises.trials
    promotions.due = promises.trial_due or (promises.trial_open and _affords_a_retrial(run))
    if promises.seated and run.job.privacy.noised:
        run.write_off(promises.seated)  # they may have paid for it, and there is no budget to hold it twice


def _stored(versions: Versions, optimizer: Optimizer) -> StoredModel:
    return StoredModel(
        weights=pack_weights(versions.weights),
        published=pack_weights(versions.published),
        served=pack_weights(versions.served),
        patches=tuple(versions.patches),
        velocity=pack_weights(optimizer.velocity),
        squares=pack_weights(optimizer.squares),
        steps=optimizer.steps,
    )


def _restore(
    versions: Versions, optimizer: Optimizer, stored: StoredModel, progress: Progress, floor: int
) -> None:
    weights, published = unpack_weights(stored.weights), unpack_weights(stored.published)
    versions.resume(progress.version, weights, published, stored.patches)
    versions.promote(progress.served_version, unpack_weights(stored.served))
    if versions.number < floor and not progress.finished:
        versions.resume(floor + versions.number % ERA, weights, published, ())
    optimizer.velocity, optimizer.squares = unpack_weights(stored.velocity), unpack_weights(stored.squares)
    optimizer.steps = stored.steps


def _affords_a_retrial(run: JobRun) -> bool:
    """Later trials come first, since they judge better models."""
    later = sum(map(run.pacing.trial_after, range(run.round + 1, run.job.rounds + 1)))
    return run.promotions.affords(1 + later)
