"""The `[stream]` table of a simulation's settings."""

from typing import Annotated

from msgspec import Meta

from fleet_core.settings import Settings

ROADSIDE_BOARDS = ("pi4", "rsu-x86", "pi5", "rsu-arm", "pi3", "pi-zero-2w")


class Stream(Settings, frozen=True):
    enabled: bool = False
    history: Annotated[float, Meta(gt=0, le=0.8)] = 0.6  # of the time steps, which devices hold at the start
    profiles: Annotated[tuple[str, ...], Meta(min_length=1)] = ROADSIDE_BOARDS  # dealt to the devices in turn
    host_speed: Annotated[float, Meta(ge=0.01, le=1000)] = (
        8.0  # of one core here, where a Raspberry Pi 4 is 1
    )
    air_c: Annotated[float, Meta(ge=-40, le=70)] = 30  # the afternoon's air temperature
    latency_s: Annotated[float, Meta(ge=0, le=2)] = 0.02  # one way, between a device and the coordinator
