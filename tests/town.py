"""A tiny invented town, as OpenStreetMap XML.

A grid of SIZE by SIZE junctions, BLOCK_M apart. Row r (south to north) is "Row r Street" and way 100 + r; column c
(west to east) is "Column c Avenue" and way 200 + c. Row 4 is a primary road at 60 km/h named "Avenida São João", and
the rest are residential at 30. Row 1 is one-way eastward. Row 8 is closed to cars. A footpath crosses the park from
(2, 2) to (3, 3). A river runs south of row 0, and an island's street is joined to nothing.
"""

import math
from pathlib import Path
from xml.sax.saxutils import quoteattr

SIZE, BLOCK_M = 9, 250.0
SOUTH, WEST = 48.0, 11.0
METRES_PER_DEGREE = 6_371_008.8 * math.pi / 180


def at(row, column):
    """(latitude, longitude) of a place on the grid. Fractions lie between junctions."""
    north, east = row * BLOCK_M / METRES_PER_DEGREE, column * BLOCK_M / METRES_PER_DEGREE
    return round(SOUTH + north, 7), round(WEST + east / math.cos(math.radians(SOUTH)), 7)


def node_id(row, column):
    return 1 + row * SIZE + column


def write_osm(path, nodes, ways, relations=()):
    """`nodes` maps id to (point, tags), and `ways` to (node ids, tags). A relation is ((type, id, role)s, tags)."""

    def tagged(tags):
        return "".join(f"<tag k={quoteattr(key)} v={quoteattr(value)}/>" for key, value in tags.items())

    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<osm version="0.6">']
    for number, ((lat, lon), tags) in sorted(nodes.items()):
        lines.append(f'<node id="{number}" lat="{lat}" lon="{lon}">{tagged(tags)}</node>')
    for number, (members, tags) in sorted(ways.items()):
        refs = "".join(f'<nd ref="{member}"/>' for member in members)
        lines.append(f'<way id="{number}">{refs}{tagged(tags)}</way>')
    for number, (members, tags) in enumerate(relations, 1):
        refs = "".join(f'<member type="{kind}" ref="{ref}" role="{role}"/>' for kind, ref, role in members)
        lines.append(f'<relation id="{number}">{refs}{tagged(tags)}</relation>')
    Path(path).write_text("\n".join([*lines, "</osm>"]), encoding="utf-8")
    return Path(path)


def write_town(folder, relations=()):
    """Returns the path of town.osm."""
    grid = range(SIZE)
    nodes = {node_id(row, column): (at(row, column), {}) for row in grid for column in grid}
    ways = {}
    for i in grid:
        street = {"highway": "residential"}
        ways[100 + i] = [node_id(i, column) for column in grid], street | {"name": f"Row {i} Street"}
        ways[200 + i] = [node_id(row, i) for row in grid], street | {"name": f"Column {i} Avenue"}
    ways[104][1].update(highway="primary", maxspeed="60", name="Avenida São João")
    ways[101][1].update(oneway="yes")
    ways[108][1].update(motor_vehicle="no")
    ways[300] = [node_id(2, 2), node_id(3, 3)], {"highway": "footway"}

    def add(number, corners, tags, closed=False):
        members = [10 * number + i for i in range(len(corners))]
        nodes.update({member: (at(*corner), {}) for member, corner in zip(members, corners, strict=True)})
        ways[number] = members + members[:1] * closed, tags

    add(
        301,
        [(2.1, 2.1), (2.1, 2.9), (2.9, 2.9), (2.9, 2.1)],
        {"leisure": "park", "name": "Parque Açaí"},
        True,
    )
    add(302, [(-1.5, -1), (-1.5, 9), (-0.5, 9), (-0.5, -1)], {"natural": "water", "name": "Long River"}, True)
    add(303, [(-1, 3), (-1, 4)], {"highway": "residential", "name": "Island Lane"})
    nodes[5000] = at(6.1, 6.1), {"amenity": "hospital", "name": "Hôpital Général"}
    return write_osm(Path(folder) / "town.osm", nodes, ways, relations)
