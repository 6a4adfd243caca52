"""What a streamed run adds to report.json."""

import msgspec


class BoardReport(msgspec.Struct, frozen=True):
    name: str
    profile: str
    updates: int
    causes: dict[str, int]  # of the updates
    steps: int  # of training, personalizing included
    training_seconds: float  # emulated: loading data, updates, votes and personalizing
    paused_seconds: float
    bytes_up: int
    bytes_down: int
    held_back: dict[str, float]  # the share of the time, by the reason that the device gave


class StreamReport(msgspec.Struct, frozen=True, kw_only=True):
    emulated_hardware: bool = True
    trigger: str
    period_seconds: float
    first_step: int
    days: float
    updates: int
    participation: float  # updates after the warm-up, as a share of one from each device in each period
    training_seconds: float
    boards: list[BoardReport]
