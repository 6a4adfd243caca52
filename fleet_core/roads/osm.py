"""Reads the road network from an OpenStreetMap extract, with pyosmium."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import osmium

from fleet_core.arrays import Indices
from fleet_core.errors import InputError
from fleet_core.roads.geometry import offsets, spans
from fleet_core.roads.network import Roads, build_roads
from fleet_core.roads.tags import ALL, Rules, barrier_modes, way_rules

MOST_BYTES = 1 << 30  # a large region as .pbf; the whole network is held in memory
CAR_RESTRICTIONS = ("restriction:motorcar", "restriction:motor_vehicle", "restriction")


@dataclass
class _Extract:
    """The ways' nodes end to end. A way that leaves the extract and comes back is several runs."""

    nodes: list[int] = field(default_factory=list)
    points: list[tuple[float, float]] = field(default_factory=list)
    runs: list[tuple[int, int, str, Rules]] = field(default_factory=list)  # nodes, way, name, rules
    barriers: dict[int, int] = field(default_factory=dict)
    restrictions: list[tuple[int, int, int, bool]] = field(default_factory=list)  # from, via, to, only


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A pyosmium processor of the file. Whatever is wrong with the file becomes an InputError."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: over 1 GiB. Cut out your region with `osmium extract`")
        yield osmium.FileProcessor(osmium.io.File(str(path.resolve()), "".join(path.suffixes)[1:].lower()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from None
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        raise InputError(
            f"{path}: not a whole OpenStreetMap file ({error}). Give an extract named .osm.pbf or .osm"
        ) from None


def read_roads(path: Path) -> Roads:
    extract = _Extract()
    with opened(path) as file:
        for item in file.with_locations().with_filter(osmium.filter.KeyFilter("highway", "barrier", "type")):
            tags = dict(item.tags)
            if item.is_way() and (rules := way_rules(tags)):
                _add_way(extract, item, tags.get("name") or tags.get("ref", ""), rules)
            elif item.is_node() and "barrier" in tags:
                extract.barriers[item.id] = barrier_modes(tags)
            elif item.is_relation() and tags.get("type", "").startswith("restriction"):
                _add_restriction(extract, item, tags)
    if not extract.runs:
        raise InputError(
            f"{path}: holds no roads. Give an extract with highway ways and, before them, their nodes"
        )
    return _network(extract)


def _add_way(extract: _Extract, way: Any, name: str, rules: Rules) -> None:
    runs: list[dict[int, Any]] = [{}]
    for place, node in enumerate(way.nodes):
        if (location := node.location).valid():
            runs[-1][place] = node.ref, (location.lat, location.lon)
        elif runs[-1]:
            runs.append({})
    for run in runs:
        if len(run) > 1:
            nodes, points = zip(*run.values(), strict=True)
            extract.nodes += nodes
            extract.points += points
            extract.runs.append((len(run), way.id, name, rules))


def _add_restriction(extract: _Extract, relation: Any, tags: dict[str, str]) -> None:
    kind = next((tags[key] for key in CAR_RESTRICTIONS if key in tags), "")
    if not kind.startswith(("no_", "only_")) or "motorcar" in tags.get("except", ""):
        return
    members = defaultdict(list)
    for member in relation.members:
        members[member.role, member.type].append(member.ref)
    extract.restrictions += [
        (start, via, end, kind.startswith("only_"))
        for start in members["from", "w"]
        for via in members["via", "n"]
        for end in members["to", "w"]
    ]


def _network(extract: _Extract) -> Roads:
    """Cuts the ways wherever they meet or end, and makes an edge of each piece in each open direction."""
    nodes, points = np.array(extract.nodes), np.array(extract.points)
    sizes, ways, names, rules = zip(*extract.runs, strict=True)
    first = offsets(sizes)
    run_of = np.repeat(np.arange(len(sizes)), sizes)
    _, which, uses = np.unique(nodes, return_inverse=True, return_counts=True)
    splits = uses[which] > 1
    splits[first[:-1]] = splits[first[1:] - 1] = True
    cuts = np.flatnonzero(splits)
    ids, where, junction = np.unique(nodes[cuts], return_index=True, return_inverse=True)
    whole = run_of[cuts[:-1]] == run_of[cuts[1:]]
    start, end, tail, head = cuts[:-1][whole], cuts[1:][whole], junction[:-1][whole], junction[1:][whole]

    crossroads = ids[np.bincount(np.concatenate([tail, head])) > 2]
    passing = np.array([extract.barriers.get(node, ALL) for node in extract.nodes])
    passing[np.isin(nodes, crossroads)] = ALL  # which arm such a barrier closes is not known
    passing = np.bitwise_and.reduceat(passing, start) & passing[end]

    road_class, speed_kmh, *by_direction = np.array(rules)[run_of[start]].T
    modes = np.concatenate([one.astype(np.int64) & passing for one in by_direction])
    edges = np.flatnonzero(modes)
    piece, forward = edges % len(start), edges < len(start)
    counts = (end - start + 1)[piece]
    steps = spans(np.zeros_like(counts), counts) * np.repeat(np.where(forward, 1, -1), counts)
    shape = np.repeat(np.where(forward, start[piece], end[piece]), counts) + steps
    tails, heads = np.concatenate([tail, head])[edges], np.concatenate([head, tail])[edges]
    run = run_of[start[piece]]
    way = np.array(ways)[run]
    return build_roads(
        points[cuts[where]],
        tails,
        heads,
        road_class=road_class[piece],
        speed_kmh=speed_kmh[piece],
        modes=modes[edges],
        names=[names[one] for one in run],
        way=way,
        forward=forward,
        shapes=(offsets(counts), points[shape]),
        banned_turns=_banned_turns(extract, way, ids[tails], ids[heads]),
    )


def _banned_turns(extract: _Extract, way: Indices, tail: Indices, head: Indices) -> list[tuple[int, int]]:
    """`tail` and `head` are OpenStreetMap's node ids."""
    vias = [via for _, via, _, _ in extract.restrictions]
    arriving: dict[int, list[int]] = defaultdict(list)
    leaving: dict[int, list[int]] = defaultdict(list)
    for edges, ends in ((arriving, head), (leaving, tail)):
        for edge in np.flatnonzero(np.isin(ends, vias)):
            edges[ends[edge]].append(int(edge))
    banned = []
    for start, via, end, only in extract.restrictions:
        for before in (edge for edge in arriving[via] if way[edge] == start):
            named = [edge for edge in leaving[via] if way[edge] == end]
            if start == end:  # a U-turn, on a way that may also go straight on
                named = [edge for edge in named if (head[edge] == tail[before]) != only]
            if named:
                banned += [(before, after) for after in leaving[via] if (after in named) != only]
    return banned
