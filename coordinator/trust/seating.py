"""Who shares a cohort in `accountable` mode. Company is random, which is what lets evidence single a device out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from coordinator.trust.standing import Standing
from fleet_core.job.spec import LEAST_COHORT

COHORTS_PER_PROBATION = 12  # a probation wastes its escorts' updates
GOOD_SCORE = 0.9
FLAKY_UPTIME = 0.7
BENCH_ROUNDS = 5


class Bench(msgspec.Struct, array_like=True):
    """While a fleet's only cohort fails, its members sit out in turn, so that none can stall the job."""

    turn: int = 0
    rounds_left: int = 0

    def without(self, members: list[str]) -> list[str]:
        if not self.rounds_left or len(members) <= LEAST_COHORT:
            return members
        resting = sorted(members)[self.turn % len(members)]
        return [name for name in members if name != resting]

    def note(self, passed: bool) -> None:
        if not passed and self.rounds_left:
            self.turn += 1
        self.rounds_left = max(self.rounds_left - 1, 0) if passed else BENCH_ROUNDS


def deal(names: Sequence[str], size: int) -> list[list[str]]:
    """Like cards, into cohorts of at least `size`, or into one if there are fewer."""
    count = max(len(names) // size, 1) if len(names) >= LEAST_COHORT else 0
    return [list(names[start::count]) for start in range(count)]


def deal_by_region(names: Sequence[str], size: int, regions: Mapping[str, str | None]) -> list[list[str]]:
    """A region with at least `size` devices gets cohorts of its own. The rest mix, and no cohort is smaller for it."""
    groups: defaultdict[str | None, list[str]] = defaultdict(list)
    for name in names:
        groups[regions.get(name)].append(name)
    whole = [group for region, group in groups.items() if region is not None and len(group) >= size]
    if whole and 0 < (lacking := size - len(names) + sum(map(len, whole))) < size:
        if donor := next((group for group in whole if len(group) - lacking >= size), None):
            del donor[:lacking]
        else:
            del whole[0]  # the names come in random order, so regions take turns at this
    apart = {name for group in whole for name in group}
    mixed = [name for name in names if name not in apart]
    return [cohort for group in (*whole, mixed) for cohort in deal(group, size)]


def arrange(
    shuffled: Sequence[str],
    standings: Mapping[str, Standing],
    size: int,
    round_: int,
    bench: Bench,
    regions: Mapping[str, str | None] = {},
) -> list[list[str]]:
    """Working cohorts, then one for each device on probation, then those that hold a faction."""
    confined = {name: held for name in shuffled if (held := standings[name].quarantine)}
    due = sorted(
        (name for name, held in confined.items() if held.due <= round_),
        key=lambda name: (-confined[name].passes, confined[name].due),
    )
    # Escorts come from the front: devices in good regard, so that a failure is the probationer's own.
    free = [name for name in shuffled if name not in confined]
    free.sort(key=lambda name: standings[name].score < GOOD_SCORE)
    probations = []
    for name in due[: max(len(shuffled) // size // COHORTS_PER_PROBATION, 1)]:
        escorts = size - 1 if len(free) >= size - 1 + LEAST_COHORT else len(free)
        if escorts >= LEAST_COHORT - 1:
            probations.append([name, *free[:escorts]])
            free = free[escorts:]
            del confined[name]

    # Dealt last, flaky devices end up apart, and no cohort loses its quorum to two of them.
    place = {name: index for index, name in enumerate(shuffled)}
    free.sort(key=lambda name: (standings[name].uptime < FLAKY_UPTIME, place[name]))
    # A device has more sway over its region than over the fleet, so it takes good regard to get it.
    regarded = {name: regions.get(name) for name in free if standings[name].score >= GOOD_SCORE}
    working = deal_by_region(free, size, regarded)
    if len(working) == 1:
        working = [bench.without(working[0])]
    holding = deal([name for name, held in confined.items() if held.leaning], size)
    return [sorted(cohort, key=place.__getitem__) for cohort in (*working, *probations, *holding)]
