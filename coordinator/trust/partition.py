"""Cohorts in `private` mode: one, until it keeps failing. Then it is halved, and healthy parts merge again."""

from collections.abc import Sequence

import msgspec

from coordinator.trust.seating import Bench
from fleet_core.job.spec import LEAST_COHORT

SPLIT_AT = 1.5  # strikes: two failures close together
FORGIVEN = 0.125  # strikes, for each pass
MERGE_AT = 2  # passes in a row


class Part(msgspec.Struct, array_like=True):
    strikes: float = 0.0
    passes: int = 0


class Partition(msgspec.Struct, array_like=True):
    """It knows which parts fail, and keeps no evidence about any one device."""

    parts: dict[int, Part] = msgspec.field(default_factory=lambda: {0: Part()})
    part_of: dict[str, int] = {}

    def arrange(self, shuffled: Sequence[str], bench: Bench) -> list[list[str]]:
        healthiest = max(self.parts, key=lambda number: self.parts[number].passes)
        present: dict[int, list[str]] = {}
        for name in shuffled:
            present.setdefault(self.part_of.setdefault(name, healthiest), []).append(name)
        cohorts = [members for members in present.values() if len(members) >= LEAST_COHORT]
        if not cohorts and len(shuffled) >= LEAST_COHORT:
            return [list(shuffled)]
        return [bench.without(cohorts[0])] if len(present) == len(cohorts) == 1 else cohorts

    def note(self, members: Sequence[str], passed: bool, least: int) -> None:
        """`members` come in their seats' order, which is random. No part gets smaller than `least`."""
        numbers = {self.part_of.get(name, -1) for name in members}
        if len(numbers) != 1 or (number := numbers.pop()) < 0:  # seated before the parts last changed
            return
        part = self.parts[number]
        part.passes = part.passes + 1 if passed else 0
        part.strikes = max(part.strikes - FORGIVEN, 0) if passed else min(part.strikes + 1, SPLIT_AT)
        if part.strikes >= SPLIT_AT and len(members) >= 2 * least:
            other = max(self.parts) + 1
            self.parts[number], self.parts[other] = (
                Part(strikes=1),
                Part(strikes=1),
            )  # one more halves it again
            self.part_of |= dict.fromkeys(members[::2], other)

    def merge(self) -> None:
        """Joins all parts that have proved healthy."""
        healthy = [number for number, part in self.parts.items() if part.passes >= MERGE_AT]
        for number in healthy[1:]:
            del self.parts[number]
        if len(healthy) > 1:
            self.part_of = {name: at if at in self.parts else healthy[0] for name, at in self.part_of.items()}
