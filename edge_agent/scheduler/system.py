"""Reads the real board, through psutil, sysfs and NetworkManager."""

import math
import shutil
import subprocess
import threading
import time
from pathlib import Path

import psutil

from edge_agent.scheduler.probes import Resources

LOAD_WINDOW_S = 5.0  # shorter bursts of other programs are not worth a pause
LINK_EVERY_S = 60.0
_METERED = {"u 1": True, "u 2": False, "u 3": True, "u 4": False}  # NMMetered: yes, no, and their guesses
_NETWORK_MANAGER = "org.freedesktop.NetworkManager"


class SystemProbe:
    """Call it for the board's resources. It never waits on another program."""

    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        self._sysfs = sysfs
        self._process = psutil.Process()
        self._times = self._cpu_times()
        self._cpu_share: float | None = None
        self._metered: bool | None = None
        self._link_at = -math.inf

    def __call__(self) -> Resources:
        if time.monotonic() >= self._link_at and shutil.which("busctl"):
            self._link_at = time.monotonic() + LINK_EVERY_S
            threading.Thread(target=self._ask_about_link, daemon=True).start()
        battery = _battery()
        return Resources(
            cpu_share=self._others_load(),
            memory_mib=(psutil.virtual_memory().available + self._process.memory_info().rss) / (1 << 20),
            temperature_c=max(
                (value / 1000 for value in self._numbers("thermal/thermal_zone*/temp")), default=None
            ),
            throttled=self._throttled(),
            battery_share=battery[0],
            charging=battery[1],
            metered=self._metered,
        )

    def _cpu_times(self) -> tuple[float, float]:
        """The time, and the processor seconds that other programs have used at normal priority."""
        system, own = psutil.cpu_times(), self._process.cpu_times()
        # Programs that asked for low priority give way by themselves.
        own_user = own.user if self._process.nice() <= 0 else 0.0
        return time.monotonic(), system.user + system.system - own_user - own.system

    def _others_load(self) -> float | None:
        (then, before), (now, used) = self._times, self._cpu_times()
        if now - then >= LOAD_WINDOW_S:
            self._times = now, used
            self._cpu_share = min(max((used - before) / (now - then) / (psutil.cpu_count() or 1), 0.0), 1.0)
        return self._cpu_share

    def _throttled(self) -> bool:
        """A Raspberry Pi's alarm for low voltage, or the kernel slowing a processor to cool it."""
        classes = self._sysfs / "class"
        alarms = [
            name.with_name(file)
            for pattern, kind, file in (
                ("hwmon/*/name", "rpi_volt", "in0_lcrit_alarm"),
                ("thermal/cooling_device*/type", "cpufreq", "cur_state"),
            )
            for name in classes.glob(pattern)
            if kind in _text(name)
        ]
        return any(_text(alarm) not in ("", "0") for alarm in alarms)

    def _numbers(self, pattern: str) -> list[int]:
        texts = map(_text, (self._sysfs / "class").glob(pattern))
        return [int(text) for text in texts if text.removeprefix("-").isdecimal()]

    def _ask_about_link(self) -> None:
        self._metered = link_is_metered()


def link_is_metered() -> bool | None:
    """As NetworkManager has it, which may take seconds. None if it cannot tell."""
    place = [_NETWORK_MANAGER, "/org/freedesktop/NetworkManager", _NETWORK_MANAGER, "Metered"]
    try:
        answer = subprocess.run(["busctl", "get-property", *place], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return _METERED.get(answer.stdout.strip())


def _battery() -> tuple[float | None, bool | None]:
    try:
        battery = psutil.sensors_battery()
    except (OSError, ValueError):  # no power_supply class, or a driver that answers nonsense
        return None, None
    return (None, None) if battery is None else (battery.percent / 100, battery.power_plugged)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:  # a sensor that is asleep, or not ours to read
        return ""
