"""From paths to the bytes of each file: folders, archives and compression, within limits on size."""

import bz2
import gzip
import importlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fleet_core.errors import InputError

MAX_BYTES = 1 << 30
MAX_FILES = 100_000
# Traffic tables pack about 5-fold and XML 50-fold. Small files may pack as well as they like.
MAX_PACKING = 200
SMALL_BYTES = 8 << 20

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
_DATA_NAME = re.compile(
    r"(.+?)\.(csv|tsv|tab|txt|dat|xlsx|xlsm|parquet|pq|npz|npy|h5|hdf5|xml|zip)(\.(gz|xz|bz2))?",
    re.IGNORECASE,
)
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError)


@dataclass(frozen=True)
class Source:
    place: str  # for messages
    stem: str  # the name without its extensions, below the folder that the user gave
    data: bytes
    in_folder: bool = False  # found in a folder or archive, rather than named by the user


def open_sources(paths: Sequence[Path]) -> Iterator[Source]:
    """Each file in turn, unpacked. Only one is in memory at a time."""
    seen = set()
    for path in paths:
        for file in list_folder(path) if path.is_dir() else [path]:
            if file.resolve() in seen:
                continue
            seen.add(file.resolve())
            name = file.name if file == path else file.relative_to(path).as_posix()
            try:
                if file.stat().st_size > MAX_BYTES:
                    raise InputError(f"{file}: over 1 GiB. Split it into several files, by month for example")
                with file.open("rb") as raw:
                    source = Source(str(file), stem_of(name), _unpack(raw, str(file)), file != path)
            except OSError as error:
                raise InputError(f"{file}: {error.strerror}. Check the path") from None
            yield from _members(source) if is_archive(source) else [source]


def is_archive(source: Source) -> bool:
    """A zip of data files, as opposed to a workbook or a set of arrays, which are zips too."""
    names = zip_names(source)
    return bool(names) and "xl/workbook.xml" not in names and not names[0].endswith(".npy")


def zip_names(source: Source) -> list[str]:
    """Nothing unless the file is a zip. Python never unpacks more than the sizes checked here."""
    if not source.data.startswith(b"PK\x03\x04"):
        return []
    try:
        members = zipfile.ZipFile(io.BytesIO(source.data)).infolist()
    except _DAMAGE as error:
        raise damaged(source.place, error) from None
    check_size(source.place, sum(member.file_size for member in members), len(source.data))
    return [member.filename for member in members]


def check_size(place: str, unpacked: int, packed: int) -> None:
    if unpacked > MAX_BYTES:
        raise InputError(f"{place}: unpacks to over 1 GiB. Split it into several files, by month for example")
    if unpacked > max(SMALL_BYTES, MAX_PACKING * packed):
        raise InputError(
            f"{place}: unpacks to over {MAX_PACKING} times its size, as a compression bomb does. "
            "If you trust it, save it uncompressed"
        )


def damaged(place: str, error: Exception) -> InputError:
    cause = (str(error).splitlines() or [type(error).__name__])[0][:120]
    return InputError(f"{place}: damaged or cut short ({cause}). Export or download it again")


def need(module: str, source: Source) -> Any:
    """A heavy reader, which a device does not install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{source.place}: reading this format needs the data extra: pip install '.[data]'"
        ) from None


def list_folder(folder: Path) -> list[Path]:
    files = []
    for file in folder.rglob("*"):
        if _is_data(file.relative_to(folder).as_posix()) and file.is_file():
            files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(f"{folder}: over {MAX_FILES:,} files. Give a smaller folder")
    if not files:
        raise InputError(f"{folder}: no data files (.csv, .tsv, .xlsx, .parquet, ...) in it. Check the path")
    return sorted(files, key=lambda file: natural_order(str(file)))


def natural_order(name: str) -> list[str]:
    """A sort key that puts part2 before part10."""
    return [part.zfill(40) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _is_data(name: str) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in PurePosixPath(name).parts)
    leaflet = PurePosixPath(name).name.lower().startswith(("readme", "licen", "liesmich", "lisez"))
    return not hidden and not leaflet and bool(_DATA_NAME.fullmatch(name))


def stem_of(name: str) -> str:
    match = _DATA_NAME.fullmatch(name)
    return match[1] if match else name


def _unpack(raw: io.BufferedReader, place: str) -> bytes:
    magic = raw.peek(8)
    unpacker = next((unpack for start, unpack in _UNPACKERS.items() if magic.startswith(start)), None)
    if unpacker and not raw.seekable():
        raise InputError(f"{place}: compressed data from a pipe. Give the file itself")
    stream, data = unpacker(raw) if unpacker else raw, io.BytesIO()
    try:
        while block := stream.read(1 << 20):
            data.write(block)
            check_size(place, data.tell(), raw.tell() if unpacker else data.tell())
    except _DAMAGE as error:
        raise damaged(place, error) from None
    return data.getvalue()


def _members(source: Source) -> Iterator[Source]:
    archive = zipfile.ZipFile(io.BytesIO(source.data))
    names = [name for name in archive.namelist() if _is_data(name) and not name.lower().endswith(".zip")]
    if not 0 < len(names) <= MAX_FILES:
        raise InputError(f"{source.place}: holds no data files, or too many. Save the table as CSV or xlsx")
    total = 0
    for name in sorted(names, key=natural_order):
        place = f"{source.place}/{name}"
        try:
            data = _unpack(io.BufferedReader(io.BytesIO(archive.read(name))), place)
        except _DAMAGE as error:
            raise damaged(place, error) from None
        total += len(data)
        check_size(source.place, total, len(source.data))
        yield Source(place, stem_of(name), data, in_folder=len(names) > 1)
