"""Map matching from files, as `wayside match` does it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_agent.intake.files import stem_of
from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.map_matching.folder import SIMULATED, operator_folders, read_operator
from edge_agent.tasks.map_matching.hmm import GPS, Hmm, HmmSettings
from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.matcher import Matcher, Model
from edge_agent.tasks.map_matching.records import Reader
from edge_agent.tasks.map_matching.scoring import Match
from edge_agent.tasks.map_matching.serving import credit, match_traces
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trace, Trip, pooled
from fleet_core.arrays import Indices
from fleet_core.errors import InputError
from fleet_core.settings import Settings, load_settings
from fleet_core.vertical.ids import check_region


class _Files(DataSettings, frozen=True):
    region: str | None = None  # of phone numbers without a country code


class _Overrides(Settings, frozen=True):
    data: _Files = _Files()


def match_files(
    traces: Sequence[Path],
    roads: Path,
    *,
    model: Path | None = None,
    towers: Sequence[Path] = (),
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """A GeoJSON FeatureCollection of routes. Its `notes` say what was left out of the files.

    Each of `traces` is one operator's: a folder, or a file whose towers are the next of `towers`.
    """
    files = [path for path in traces if not path.is_dir()]
    if towers and len(towers) != len(files):
        raise InputError(
            f"{len(towers)} tables of towers for {len(files)} files of traces. Give --towers once for each"
        )
    settings, trained = load_settings(_Overrides, None, overrides).data, Model.load(model) if model else None
    check_region(settings.region)
    reader, tables = Reader(read_streets(roads, settings), settings, settings.region), iter(towers)
    records: dict[str, dict[str, Trace]] = {}
    for path in traces:
        if path.is_dir():
            is_one = any(file.name.lower().startswith("traces") for file in path.iterdir())
            folders = {path.resolve().name: path} if is_one else operator_folders(path)
            found = {name: read_operator(reader, folder) for name, folder in folders.items()}
        else:
            own = reader.towers(next(tables)) if towers else None
            found = {stem_of(path.name): reader.traces([path], own)}
        records |= {name if name not in records else str(path): people for name, people in found.items()}

    match = Matcher(reader.streets, trained) if trained else _hmm(reader.streets, reader.by_tower)
    simulated = any(
        (folder / SIMULATED).exists() for path in traces for folder in (path, *path.resolve().parents[:2])
    )
    return (
        match_traces(reader.streets, match, records)
        | {"notes": reader.notes, "simulated": simulated}
        | credit(roads)
    )


def _hmm(streets: Streets, by_tower: bool) -> Match:
    cellular, gps = Hmm(streets, HmmSettings()), Hmm(streets, GPS)

    def match(trip: Trip) -> Indices:
        """Towers given by position alone show themselves by repeating exactly, as GPS fixes seldom do."""
        xy = pooled(trip.traces.values()).xy
        repeats = len({(x, y) for x, y in xy.tolist()}) < 0.6 * len(xy)
        return (cellular if by_tower or repeats else gps)(trip)

    return match
