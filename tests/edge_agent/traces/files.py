"""Writes small traces by hand, in each layout."""

from datetime import UTC, datetime

import numpy as np

from edge_agent.intake.traces.reader import TraceReader
from edge_agent.intake.traces.settings import TraceData

START = int(datetime(2008, 10, 23, 2, 0, tzinfo=UTC).timestamp())  # a Thursday, 10:00 in Beijing
DEGREE_M = 111_195.08
HEADER = "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track,0,0,2,8421376\n0\n"


def northward(*stretches, every=5, start=START, origin=(39.9, 116.3)):
    """Rows of (time, lat, lon), for stretches of (seconds, m/s)."""
    speeds = np.concatenate([np.full(seconds, float(speed)) for seconds, speed in stretches])
    north = np.r_[0, np.cumsum(speeds)] / DEGREE_M
    return [(start + t, round(origin[0] + north[t], 6), origin[1]) for t in range(0, len(north), every)]


def stamp(time, spelling="%Y-%m-%d %H:%M:%S"):
    return datetime.fromtimestamp(time, UTC).strftime(spelling)


def write_plt(folder, person, name, rows, labels=()):
    """`labels` are (seconds from START, the same, mode)."""
    path = folder / "Data" / person / "Trajectory" / f"{name}.plt"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{lat},{lon},0,-777,{t / 86400 + 25569:.10f},{stamp(t, '%Y-%m-%d,%H:%M:%S')}\n"
        for t, lat, lon in rows
    ]
    path.write_text(HEADER + "".join(lines), newline="\r\n")
    if labels:
        spelled = [[*(stamp(START + t, "%Y/%m/%d %H:%M:%S") for t in ends), mode] for *ends, mode in labels]
        table = [["Start Time", "End Time", "Transportation Mode"], *spelled]
        (path.parent.parent / "labels.txt").write_text("".join("\t".join(row) + "\n" for row in table))
    return path


def write_csv(path, rows, header="time,lat,lon"):
    path.write_text(
        header + "\n" + "".join(",".join(map(str, [stamp(t), *rest])) + "\n" for t, *rest in rows)
    )
    return path


def read(path, **settings):
    reader = TraceReader(TraceData(paths=(str(path),), **settings))
    return {trace.person: trace for trace in reader}, " ".join(reader.notes)
