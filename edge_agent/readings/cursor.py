"""What passes between the agent and the short-lived process that reads its watched files."""

import struct

import msgspec
import numpy as np

from edge_agent.intake.settings import DataSettings
from edge_agent.readings.records import Meaning, Parcel, Receipt

LENGTH = struct.Struct(">I")  # before each delivery on the pipe

Stamp = tuple[int, int, int]
"""A file's inode, size and time of change in nanoseconds. While they stay the same, so does the file."""


class Cursor(msgspec.Struct, frozen=True):
    """How far a file has been read. It is stored in the same commit as the readings that it covers."""

    stamp: Stamp | None = None  # None while more is to be read
    offset: int = 0  # the end of the last whole line taken
    lines: int = 0  # before `offset`
    head: int = 0  # bytes of title, header and first rows, which go before each later part
    clean: int = 0  # no line between here and `offset` was set aside
    digest: int = 0  # of bytes before `offset`, to tell a file that grew from one that was replaced


class Errand(msgspec.Struct, frozen=True):
    path: str
    name: str  # below the watched folder
    cursor: Cursor
    settled: bool  # the file has been quiet for so long that a last line with no ending is whole


class Order(msgspec.Struct, frozen=True):
    errands: list[Errand]
    data: DataSettings
    meaning: Meaning


class Delivery(msgspec.Struct, frozen=True):
    """New readings from one file, or why it cannot be read."""

    path: str
    cursor: Cursor
    problem: str | None = None
    meaning: Meaning = Meaning()
    receipt: Receipt = msgspec.field(default_factory=Receipt)
    sensors: tuple[str, ...] = ()
    columns: bytes = b""
    times: bytes = b""
    values: bytes = b""
    final: bool = False  # the last for this file
    peak_mib: float = 0.0  # of the reading process, so far

    @property
    def parcel(self) -> Parcel:
        columns, times = (np.frombuffer(packed, np.int64) for packed in (self.columns, self.times))
        return Parcel(self.sensors, columns, times, np.frombuffer(self.values, np.float32))
