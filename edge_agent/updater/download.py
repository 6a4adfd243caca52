"""Fetches a bundle. It goes on from where it stopped, and copies the wheels that the board already holds."""

import os
from collections.abc import Iterator
from pathlib import Path

from edge_agent.updater.line import Line
from fleet_core import release as r
from fleet_core.errors import ProtocolError

Sources = dict[r.Segment, tuple[Path, int]]  # where each is to be found


def bundle_file(folder: Path, build: r.Build) -> Path:
    return folder / f"{build.sha256}.pyz"


def held_bytes(folder: Path, build: r.Build) -> int:
    path = bundle_file(folder, build)
    return max((one.stat().st_size for one in (path, path.with_suffix(".part")) if one.exists()), default=0)


def download(line: Line, build: r.Build, folder: Path) -> Path:
    """Raises ProtocolError unless the result is, bit for bit, what was signed. Only that one bundle is kept."""
    path = bundle_file(folder, build)
    part = path.with_suffix(".part")
    if path.exists():
        if r.digest_of(path) == build.sha256:
            return path
        path.unlink()
    for other in set(folder.glob("*.part")) - {part}:
        other.unlink()
    sources = _sources(folder)
    segments = line.outline(build) if sources else []
    if sum(segment.size_bytes for segment in segments) != build.size_bytes:  # the outline is only a hint
        segments = [r.Segment(build.size_bytes, build.sha256)]
    with part.open("ab") as file:
        for piece in _pieces(line, build, segments, sources, file.tell()):
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave a hole, and cost the whole download
    if r.digest_of(part) != build.sha256:
        part.unlink()
        raise ProtocolError("the bundle is not the one that was signed")
    part.replace(path)
    for other in set(folder.iterdir()) - {path}:
        other.unlink()
    return path


def _sources(folder: Path) -> Sources:
    sources: Sources = {}
    for path in folder.glob("*.pyz"):
        offset = 0
        for segment in r.outline(path):
            sources[segment] = path, offset
            offset += segment.size_bytes
    return sources


def _pieces(
    line: Line, build: r.Build, segments: list[r.Segment], sources: Sources, at: int
) -> Iterator[bytes]:
    end = 0
    for segment in segments:
        start, end = end, end + segment.size_bytes
        while at < end:
            if segment in sources:
                path, offset = sources[segment]
                with path.open("rb") as file:
                    piece = os.pread(file.fileno(), min(end - at, r.PIECE_BYTES), offset + at - start)
            else:
                piece = line.piece(build, at, end - at)
            at += len(piece)
            yield piece
