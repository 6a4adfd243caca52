"""Lays devices out on a map with north up and one scale both ways. Places are percentages of the map."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from coordinator.api.records import DeviceView
from coordinator.dashboard.charts import round_step
from coordinator.dashboard.listing import STATES

METRES_PER_DEGREE = 111_195  # on a sphere of the Earth's mean radius
COLUMNS, ROWS = 12, 8  # of square tiles; the style sheet gives the map the same shape
FILL = 0.88
LEAST_WIDTH_M = 500
MOST_MARKS = 400  # past this, neighbours are shown as tiles
CROWD = 25  # in one tile's space, which is a tile however small the fleet
MOST_NAMES = 12
AILING = ("quarantined", "offline", "paused")
NUDGE_PX, GOLDEN_ANGLE = 13, math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True)
class Mark:
    device: DeviceView
    x: float
    y: float
    nudge_px: tuple[int, int] = (0, 0)  # aside from others at the very same position


@dataclass(frozen=True)
class Tile:
    x: float  # of its top left corner
    y: float
    devices: int
    ailing: int
    area: str  # the filter that picks them


@dataclass(frozen=True)
class Map:
    marks: list[Mark]  # those that most need a look come last, and so lie on top
    tiles: list[Tile]
    others: list[Mark]  # that the filter passed over, for bearings
    named: bool
    unplaced: int
    frame: "Frame"
    scale_m: float
    scale_width: float


@dataclass(frozen=True)
class Frame:
    """An equirectangular projection, true to scale at its middle latitude."""

    lat: float
    lon: float
    width_m: float

    @classmethod
    def around(cls, positions: Sequence[tuple[float, float]]) -> Self:
        lats, lons = [lat for lat, _ in positions], sorted(lon for _, lon in positions)
        # The map is cut at the widest gap in longitude, which need not be the date line.
        gaps = zip(lons, [*lons[1:], lons[0] + 360], strict=True)
        east, west = max(gaps, key=lambda gap: gap[1] - gap[0])
        across, lat = 360 - (west - east), (min(lats) + max(lats)) / 2
        degrees = max(across * math.cos(math.radians(lat)), (max(lats) - min(lats)) * COLUMNS / ROWS)
        return cls(lat, _wrapped(west + across / 2), max(degrees * METRES_PER_DEGREE / FILL, LEAST_WIDTH_M))

    def mark(self, device: DeviceView) -> Mark:
        lat, lon = _position(device)
        percent = 100 * METRES_PER_DEGREE / self.width_m
        east = _wrapped(lon - self.lon) * math.cos(math.radians(self.lat))
        return Mark(device, 50 + east * percent, 50 - (lat - self.lat) * percent * COLUMNS / ROWS)


def draw_map(framed: Sequence[DeviceView], found: Sequence[DeviceView]) -> Map | None:
    """It spans `framed`, so it holds still while `found`, a part of them, changes. None if none has a position."""
    placed = [device for device in framed if device.lat is not None]
    if not placed:
        return None
    frame, names = Frame.around([_position(device) for device in placed]), {device.name for device in found}
    shown = [frame.mark(device) for device in placed if device.name in names]
    cells = defaultdict(list)
    for mark in shown:
        cells[int(mark.x * COLUMNS / 100), int(mark.y * ROWS / 100)].append(mark)
    most = CROWD if len(shown) <= MOST_MARKS else 1
    marks = _nudged([mark for cell in cells.values() if len(cell) <= most for mark in cell])
    others = [device for device in placed if device.name not in names]
    scale_m = round_step(frame.width_m / 10)
    return Map(
        marks=sorted(marks, key=lambda mark: -STATES.index(mark.device.state)),
        tiles=[_tile(*place, cell) for place, cell in sorted(cells.items()) if len(cell) > most],
        others=[frame.mark(device) for device in others[:: len(others) // MOST_MARKS + 1]],
        named=len(shown) <= MOST_NAMES and not any(mark.nudge_px != (0, 0) for mark in marks),
        unplaced=len(found) - len(shown),
        frame=frame,
        scale_m=scale_m,
        scale_width=100 * scale_m / frame.width_m,
    )


def _tile(column: int, row: int, marks: Sequence[Mark]) -> Tile:
    lats = [_position(mark.device)[0] for mark in marks]
    west, east = (_position(end(marks, key=lambda mark: mark.x).device)[1] for end in (min, max))
    ailing = sum(mark.device.state in AILING for mark in marks)
    area = f"{min(lats)},{west},{max(lats)},{east}"
    return Tile(100 * column / COLUMNS, 100 * row / ROWS, len(marks), ailing, area)


def _nudged(marks: Sequence[Mark]) -> list[Mark]:
    seen: Counter[tuple[float, float]] = Counter()
    nudged = []
    for mark in marks:
        before = seen[mark.x, mark.y]
        seen[mark.x, mark.y] += 1
        reach, angle = NUDGE_PX * math.sqrt(before), GOLDEN_ANGLE * before
        aside = round(reach * math.cos(angle)), round(reach * math.sin(angle))
        nudged.append(Mark(mark.device, mark.x, mark.y, aside))
    return nudged


def _position(device: DeviceView) -> tuple[float, float]:
    return device.lat or 0.0, device.lon or 0.0


def _wrapped(degrees: float) -> float:
    return (degrees + 180) % 360 - 180
