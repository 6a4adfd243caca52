"""Honours each owner's least cohort, without letting one device's demand stop the others."""

from collections.abc import Iterable, Mapping

from coordinator.rounds.terms import quorum_for
from coordinator.rounds.versions import Holding
from fleet_core.job.spec import LEAST_COHORT

REST_ROUNDS = 5


def seatable(names: Iterable[str], holdings: Mapping[str, Holding]) -> list[str]:
    """In order, the most of these that make a cohort large enough for each. Empty if none do."""
    kept = list(names)
    while len(content := [name for name in kept if holdings[name].least_cohort <= len(kept)]) < len(kept):
        kept = content
    return kept if len(kept) >= LEAST_COHORT else []


def quorum_of(names: list[str], holdings: Mapping[str, Holding]) -> int:
    return quorum_for(len(names), max(holdings[name].least_cohort for name in names))


class Demands:
    """A member that raises the quorum to the cohort's size could sink every sum by falling silent."""

    def __init__(self, holdings: Mapping[str, Holding]) -> None:
        self._holdings = holdings
        self._back_in: dict[str, int] = {}  # the round

    def admit(self, names: list[str], round_: int) -> list[str]:
        """Those who sank a sum rest for a while, unless the others need them to make up the number."""
        rested = [name for name in names if self._back_in.get(name, 0) <= round_]
        return seatable(rested, self._holdings) or seatable(names, self._holdings)

    def raising(self, names: list[str]) -> frozenset[str]:
        """The members for whom the quorum is higher than usual."""
        return frozenset(name for name in names if self._holdings[name].least_cohort > quorum_for(len(names)))

    def sank(self, names: Iterable[str], round_: int) -> None:
        self._back_in |= dict.fromkeys(names, round_ + 1 + REST_ROUNDS)
