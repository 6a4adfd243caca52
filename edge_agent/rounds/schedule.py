"""What a participant asks of a scheduler. Without one it trains in every round, for as long as that takes."""

from collections.abc import Callable
from typing import Protocol

from fleet_core.arrays import Floats
from fleet_core.protocol.messages import Train


class Postponed(Exception):
    """A limit was crossed before training could begin, and stayed so. The message is for the operator."""


class Schedule(Protocol):
    def why_not(self) -> str | None:
        """Why the device does not volunteer now."""

    def absence(self) -> str | None:
        """Why it must stay out of the job altogether for now, votes and downloads included."""

    def needs_s(self) -> float:
        """How long a whole update would take. 0 while that is unknown."""

    def alert(self) -> None: ...

    def turn(self, order: Train, train: Callable[[], Floats]) -> Callable[[], Floats]:
        """`train`, held to the order's deadline and the board's limits. It may raise Postponed."""
