"""Figures as people read them. Devices report their own, so any may be missing or no number at all."""

import math
from datetime import UTC, datetime

UNKNOWN = "\N{EN DASH}"
ABSURD = 1e20


def known(value: float | None) -> bool:
    return value is not None and abs(value) < ABSURD


def figure(value: float | None, form: str = ".2f", unit: str = "") -> str:
    return f"{value:{form}}{unit}" if known(value) else UNKNOWN


def count(value: float) -> str:
    return figure(value, ",.0f")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(size_bytes: float | None) -> str:
    if size_bytes is None or not known(size_bytes):
        return UNKNOWN
    rounded = float(f"{size_bytes:.3g}")
    power = int(math.log10(max(rounded, 1))) // 3
    return f"{rounded / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB')[power]}"


def distance(metres: float) -> str:
    return f"{metres / 1000:,.0f} km" if metres >= 1000 else f"{metres:.0f} m"


def position(lat: float, lon: float) -> str:
    return f"{abs(lat):.4f}°{'S' if lat < 0 else 'N'} {abs(lon):.4f}°{'W' if lon < 0 else 'E'}"


def moment(at: float | None, now: float | None = None) -> str:
    """In UTC, and never "ago", which a page that has lost its coordinator would get wrong."""
    if at is None:
        return "never"
    today = now is not None and at // 86_400 == now // 86_400
    return datetime.fromtimestamp(at, UTC).strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M:%S")


def baseline(task: str) -> str:
    return "last value" if task == "traffic" else "baseline"
