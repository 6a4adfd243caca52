"""What `accountable` mode remembers about devices, and what it concludes from that."""

import statistics
from collections.abc import Mapping, Sequence

import msgspec

from coordinator.aggregation.sums import Outcome
from coordinator.trust.bearings import Bearings
from coordinator.trust.factions import Leaning, leanings
from coordinator.trust.failures import Blame, Results, Verdict, blame
from coordinator.trust.standing import MOST_MISSES, Standing

TESTS_KEPT, BEARINGS_KEPT = 24, 12  # sittings
FORGOTTEN_AFTER = 1000  # rounds without a seat, unless it is in quarantine
OUTAGE = 0.6  # with this share of a round's devices silent, the fault is the network's or our own
PATIENCE = 6.0  # rounds that may be given up, while it is unclear which of two camps is honest
PATIENCE_REGAINED = 0.1  # in each round
DISSENT = 1.0  # from the median vote: half of the scale

FAILINGS = {
    Verdict.PAST_BOUND: "gave a sum past the norm bound",
    Verdict.FAR: "gave a sum far from the other cohorts'",
    Verdict.BROKEN: "held false shares or an impossible count",
}


class Casebook(msgspec.Struct, array_like=True):
    round: int = 0
    numbered: int = 0
    patience: float = PATIENCE
    standings: dict[str, Standing] = {}
    tests: list[Results] = []
    bearings: list[Bearings] = []

    def standing(self, name: str) -> Standing:
        if name not in self.standings:
            self.standings[name] = Standing(self._new_number(), self.round)
        return self.standings[name]

    def numbers(self, names: Sequence[str]) -> list[int]:
        return [self.standing(name).number for name in names]

    def confined(self, names: Sequence[str]) -> list[Standing]:
        return [standing for standing in map(self.standing, names) if standing.quarantine]

    def note_attendance(self, outcomes: Sequence[Outcome]) -> None:
        seats = [(name, name not in outcome.silent) for outcome in outcomes for name in outcome.members]
        outage = sum(not answered for _, answered in seats) >= OUTAGE * len(seats)
        for name, answered in seats:
            self.standing(name).last_seen = self.round
            if not outage:
                self.standing(name).note_seat(answered)

    def note_votes(self, votes: Mapping[tuple[str, ...], float]) -> None:
        """Groups are fixed, so a false vote lowers its whole group's scores and convicts nobody."""
        centre = statistics.median(votes.values())
        for group, vote in votes.items():
            for name in group:
                self.standing(name).note_vote(abs(vote) <= 1 and abs(vote - centre) <= DISSENT)

    def note_probation(self, outcome: Outcome, passed: bool | None) -> None:
        """A cohort tests a quarantined device if it holds no other. `passed` is None if it showed nothing."""
        confined = self.confined(outcome.members)
        if len(confined) != 1:
            return
        if self.confined(sorted(outcome.silent | outcome.suspects)):
            passed = False
        if passed is not None and confined[0].note_probation(passed, self.round):
            confined[0].release(self._new_number())

    def conclude(self) -> None:
        """Ends a round: weighs all the evidence, and quarantines those whom it singles out."""
        del self.tests[:-TESTS_KEPT], self.bearings[:-BEARINGS_KEPT]
        leaning = leanings(self.bearings)
        known = {number: one.chance for number, one in leaning.items()}
        known |= {standing.number: 1.0 for standing in self.standings.values() if standing.quarantine}
        blames = blame(self.tests, known)
        for name, standing in list(self.standings.items()):
            if standing.quarantine:
                continue
            self._weigh(standing, blames.get(standing.number, Blame(0.0)), leaning.get(standing.number))
            if self.round - standing.last_seen > FORGOTTEN_AFTER:
                del self.standings[name]
        self.round += 1
        self.patience = min(self.patience + PATIENCE_REGAINED, PATIENCE)

    def _weigh(self, standing: Standing, blamed: Blame, leaning: Leaning | None) -> None:
        standing.suspicion = max(blamed.chance, leaning.chance if leaning else 0.0)
        was_accused, standing.accused = standing.accused, bool(leaning and leaning.proven)
        if leaning and standing.accused and was_accused:
            way = "against the rest of the fleet" if leaning.opposing else "the same way as a few others'"
            reason = f"its updates pull {way}, by {leaning.gap:.1f} times the clip, whoever shares its cohort"
            standing.confine(reason, True, self.round)
        elif blamed.proven:
            reason = (
                f"{blamed.failures} of its last {blamed.seats} cohorts failed, and no other member explains "
                f"that: most {FAILINGS[blamed.verdict]}"
            )
            standing.confine(reason, blamed.verdict is Verdict.FAR, self.round)
        elif standing.misses >= MOST_MISSES:
            reason = f"it fell silent in each of its last {standing.misses} cohorts, while others answered"
            standing.confine(reason, False, self.round)

    def _new_number(self) -> int:
        self.numbered += 1
        return self.numbered
