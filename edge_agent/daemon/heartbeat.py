"""When a status is worth sending: seldom, and soon after a change that an operator would act on."""

import math

from fleet_core.protocol.messages import Status

EVERY_S = 900.0
BURST = 12  # changes that are told at once
REFILL_S = 1200.0  # after those, one in this time, so that a flapping limit cannot eat the data plan


class Heartbeat:
    def __init__(self) -> None:
        self._told: object = None
        self._sent_at = self._looked_at = -math.inf
        self._allowance = float(BURST)

    def restart(self) -> None:
        """A new conversation, in which nothing has been told."""
        self._sent_at = -math.inf

    def due(self, status: Status, now: float) -> bool:
        self._allowance = min(self._allowance + (now - self._looked_at) / REFILL_S, BURST)
        self._looked_at = now
        news = status.state == "paused", status.why_not, f"{status.epsilon_spent:.2g}"
        if now - self._sent_at < EVERY_S:
            if news == self._told or self._allowance < 1:
                return False
            self._allowance -= 1
        self._told, self._sent_at = news, now
        return True
