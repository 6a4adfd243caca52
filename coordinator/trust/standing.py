"""One device's record: its score, and its way into quarantine and out again."""

import msgspec

UPTIME_PACE, CANDOUR_PACE = 0.15, 0.3
MOST_MISSES = 12  # seats in a row. A link that loses every other one does that once in 8,000 seats
FIRST_WAIT, LONGEST_WAIT = 2, 64  # rounds before probation; each relapse doubles it
PASSES = 3  # on probation, in a row


class Quarantine(msgspec.Struct, array_like=True):
    reason: str
    leaning: bool  # it stayed within the bound, so its like must be heard for probation to mean anything
    due: int  # the round of its next probation
    passes: int = 0


class Standing(msgspec.Struct, array_like=True):
    number: int  # under which the evidence knows it
    last_seen: int = 0
    suspicion: float = 0.0  # the chance that it is faulty or hostile
    uptime: float = 1.0
    candour: float = 1.0  # of its voting group's reports
    misses: int = 0
    accused: bool = False  # of leaning, in the last round
    wait: int = FIRST_WAIT
    quarantine: Quarantine | None = None

    @property
    def conduct(self) -> float:
        """Uptime and votes can each cost only part of the score: neither makes an update false."""
        return (0.5 + 0.5 * self.uptime) * (0.75 + 0.25 * self.candour)

    @property
    def score(self) -> float:
        return 0.0 if self.quarantine else (1 - self.suspicion) * self.conduct

    def note_seat(self, answered: bool) -> None:
        self.uptime += UPTIME_PACE * (answered - self.uptime)
        self.misses = 0 if answered else self.misses + 1

    def note_vote(self, credible: bool) -> None:
        self.candour += CANDOUR_PACE * (credible - self.candour)

    def confine(self, reason: str, leaning: bool, round_: int) -> None:
        self.quarantine = Quarantine(reason, leaning, round_ + self.wait)
        self.wait = min(2 * self.wait, LONGEST_WAIT)

    def note_probation(self, passed: bool, round_: int) -> bool:
        """Whether it has now earned its release."""
        assert self.quarantine
        if not passed:
            self.confine(self.quarantine.reason, self.quarantine.leaning, round_)
            return False
        self.quarantine.passes += 1
        return self.quarantine.passes >= PASSES

    def release(self, number: int) -> None:
        """Under a new number its past still explains its mates' failures, and no longer counts against it."""
        self.number, self.quarantine, self.suspicion, self.accused = number, None, 0.0, False
