"""A board's profile: what the hardware is, and the limits within which the agent may train on it."""

import datetime as dt
import re
from typing import Annotated, Literal

from msgspec import Meta

from fleet_core.settings import Settings

_SPAN = re.compile(r"([01]\d|2[0-3]):([0-5]\d)-([01]\d|2[0-4]):([0-5]\d)")

Share = Annotated[float, Meta(ge=0, le=1)]
Mebibytes = Annotated[int, Meta(ge=1, le=1 << 30)]
Celsius = Annotated[float, Meta(ge=20, le=125)]


class Cpu(Settings, frozen=True):
    core: str = ""  # as compilers and qemu name it, such as cortex-a53
    cores: Annotated[int, Meta(ge=1, le=1024)] = 1
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1  # for training
    busy_share: Share = 0.75  # of all cores: when other programs take more, training waits
    speed_estimate: Annotated[float, Meta(ge=0.001, le=1000)] = (
        1.0  # a Raspberry Pi 4 is 1. Only emulation reads it
    )

    def __post_init__(self) -> None:
        if self.threads > self.cores:
            raise ValueError("more threads than cores; lower cpu.threads or raise cpu.cores")


class Memory(Settings, frozen=True):
    total_mib: Mebibytes = 1024
    limit_mib: Mebibytes = 384  # the most that the agent may take
    needed_mib: Mebibytes = 200  # training waits until other programs leave the agent this much

    def __post_init__(self) -> None:
        if not self.needed_mib <= self.limit_mib <= self.total_mib:
            raise ValueError("keep memory.needed_mib <= memory.limit_mib <= memory.total_mib")


class Heat(Settings, frozen=True):
    pause_c: Celsius = 75
    resume_c: Celsius = 68

    def __post_init__(self) -> None:
        if self.resume_c >= self.pause_c:
            raise ValueError("set heat.resume_c below heat.pause_c")


class Power(Settings, frozen=True):
    source: Literal["mains", "battery"] = "mains"
    supply_w: Annotated[float, Meta(gt=0, le=10_000)] | None = None  # that the maker recommends
    least_battery_share: Share = 0.3
    only_charging: bool = False


class Link(Settings, frozen=True):
    kind: Literal["ethernet", "wifi", "cellular"] = "ethernet"
    mbit_s: Annotated[float, Meta(ge=0.001, le=1e6)] = 100
    metered: bool = False  # assumed where the system cannot tell
    train_when_metered: bool = True
    monthly_mb: Annotated[float, Meta(ge=0.001, le=1e9)] | None = None  # both ways, while the link is metered


class Storage(Settings, frozen=True):
    kind: Literal["sd", "emmc", "ssd", "flash"] = "sd"
    limit_mib: Mebibytes = 512  # for readings and models


class Profile(Settings, frozen=True, kw_only=True):
    format: Literal[1] = 1
    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,63}\Z")]
    title: str = ""
    architecture: Literal["aarch64", "x86_64"]
    models: tuple[str, ...] = ()  # how the device tree's model name starts, on boards of this kind
    quiet_hours: tuple[str, ...] = ()  # local times with no training, each as 07:00-09:30
    sources: tuple[str, ...] = ()  # of the hardware figures
    cpu: Cpu = Cpu()
    memory: Memory = Memory()
    heat: Heat = Heat()
    power: Power = Power()
    link: Link = Link()
    storage: Storage = Storage()

    def __post_init__(self) -> None:
        for span in self.quiet_hours:
            _minutes(span)

    def quiet_span(self, time: dt.time) -> str | None:
        """The quiet hours that `time` falls in. A span may pass midnight."""
        minute = 60 * time.hour + time.minute
        for span in self.quiet_hours:
            start, end = _minutes(span)
            if start <= minute < end if start < end else not end <= minute < start:
                return span
        return None


def _minutes(span: str) -> tuple[int, int]:
    if found := _SPAN.fullmatch(span):
        start, end = (60 * int(found[at]) + int(found[at + 1]) for at in (1, 3))
        if start != end and end <= 24 * 60:
            return start, end
    raise ValueError(f'quiet_hours has {span!r}; write two different times, as in "22:00-06:30"')
