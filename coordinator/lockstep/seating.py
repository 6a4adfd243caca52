"""Who sits with whom. Once a group has sat, its members stay the same: two sums that differ by one would expose it."""

import math
from collections.abc import Collection, Iterable, Mapping

from fleet_core.lockstep.messages import Enlist
from fleet_core.lockstep.settings import LEAST_MEMBERS, MOST_MEMBERS, Lockstep

Names = tuple[str, ...]


def can_sit(names: Names, enlisted: Mapping[str, Enlist]) -> bool:
    return len(names) >= LEAST_MEMBERS and all(
        name in enlisted and enlisted[name].least <= len(names) and enlisted[name].bound_to in ((), names)
        for name in names
    )


def remembered(free: Collection[str], enlisted: Mapping[str, Enlist]) -> list[Names]:
    """Groups that all their members recall, as after the coordinator's restart."""
    claims = sorted({enlisted[name].bound_to for name in free})
    return [
        names
        for names in claims
        if can_sit(names, enlisted)
        and len(set(names)) == len(names)
        and all(name in free and enlisted[name].bound_to for name in names)
    ]


def share_out(free: Iterable[str], enlisted: Mapping[str, Enlist], settings: Lockstep) -> list[Names]:
    """Devices next to each other by name sit together. One whose policy wants a larger group is left out."""
    everyone = sorted(free)
    for names in (everyone, [name for name in everyone if not enlisted[name].bound_to]):
        count = max(len(names) // settings.size if settings.size else math.ceil(len(names) / MOST_MEMBERS), 1)
        runs = [names[len(names) * at // count : len(names) * (at + 1) // count] for at in range(count)]
        if groups := [group for run in runs if can_sit(group := _content(run, enlisted), enlisted)]:
            return groups
    return []


def _content(names: list[str], enlisted: Mapping[str, Enlist]) -> Names:
    while (kept := [name for name in names if enlisted[name].least <= len(names)]) != names:
        names = kept
    return tuple(names)
