"""Rate limits: a token bucket for each caller."""

from collections import OrderedDict

MOST_CALLERS = 50_000  # then the one that has been quiet longest is forgotten


class Allowance:
    def __init__(self, per_s: float, burst: float) -> None:
        self._per_s, self._burst = per_s, burst
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def take(self, caller: str, now: float, cost: float = 1.0) -> bool:
        left, at = self._buckets.pop(caller, (self._burst, now))
        left = min(left + (now - at) * self._per_s, self._burst)
        allowed = left >= cost
        self._buckets[caller] = (left - cost if allowed else left, now)
        if len(self._buckets) > MOST_CALLERS:
            self._buckets.popitem(last=False)
        return allowed
