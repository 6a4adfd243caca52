"""What vertical learning costs and reveals.

python -m hwtests.studies.vertical intersection [--ids 100000] [--method ec]
python -m hwtests.studies.vertical sums
WAYSIDE_DATA=... python -m hwtests.studies.vertical gradients
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np

from fleet_core.vertical import sums
from fleet_core.vertical.ids import normalize
from fleet_core.vertical.intersection import Method, answerer_for, asker_for

REPEATS = 50
SIZES = {"16 feature maps": 16 * 240, "128 feature maps": 128 * 240, "100,000 values": 100_000}
NUDGE_M = 20.0


def _answer(line: Connection, method: Method, count: int) -> None:
    """It holds every third number, in national spelling."""
    began = time.process_time()
    ids, answerer = (
        [normalize(f"07{700_000_000 + 3 * at}", "GB") for at in range(count)],
        answerer_for(method),
    )
    line.send(answerer.key)
    tags = answerer.tags(ids)
    blinded = line.recv()
    line.send(tags)
    line.send(answerer.answer(blinded))
    line.send(time.process_time() - began)


def intersection(method: Method, count: int) -> None:
    """Two processes. The times include normalizing the numbers."""
    line, far_end = multiprocessing.Pipe()
    other = multiprocessing.Process(target=_answer, args=(far_end, method, count))
    began, cpu = time.monotonic(), time.process_time()
    other.start()
    ids = [normalize(f"+44 7{700_000_000 + 2 * at}") for at in range(count)]
    asker = asker_for(method, line.recv())
    line.send(blinded := asker.blind(ids))
    asker.expect(tags := line.recv())
    found = list(itertools.compress(range(count), asker.found(answers := line.recv())))
    wall_s, cpu_s, their_cpu_s = time.monotonic() - began, time.process_time() - cpu, line.recv()
    other.join()
    exact = found == list(range(0, count, 3))
    print(
        f"{method}: {len(found):,} common of {count:,} a side, {'exact' if exact else 'WRONG'}; {wall_s:.1f} s; "
        f"CPU {cpu_s:.1f} s asking and {their_cpu_s:.1f} s answering; {len(blinded + tags + answers) / 1e6:.1f} MB"
    )


def costs() -> None:
    for (label, count), kind in itertools.product(SIZES.items(), get_args(sums.Kind)):
        keys, values = sums.deal(kind, "ab", "m"), np.arange(count, dtype=np.int32)
        began = time.process_time()
        for nonce in range(REPEATS):
            total = sums.add(kind, [sums.seal(kind, keys[name], name, values, nonce) for name in "ab"])
            assert (sums.open_sum(kind, keys["m"], total, "ab", count, nonce) == 2 * values).all()
        cpu_ms = (time.process_time() - began) * 1000 / REPEATS
        print(
            f"{label}, {kind}: {cpu_ms:.2f} CPU ms, {len(msgspec.msgpack.encode(total)) / 1e3:,.0f} kB a message"
        )


def gradients() -> None:
    """How often an operator that moves its own position against the returned gradient nears the true route."""
    from scipy.spatial import cKDTree

    from edge_agent.tasks.map_matching.folder import read_study
    from edge_agent.tasks.map_matching.guides import guide_for
    from edge_agent.tasks.map_matching.maps import read_streets
    from edge_agent.tasks.map_matching.records import Reader
    from edge_agent.tasks.map_matching.slots import pieces, trip_input
    from edge_agent.vertical.half import Half
    from model_export.catalog import build_artifact
    from wayside.simulation.cellular.population import Population, write_population

    streets = read_streets(Path(os.environ["WAYSIDE_DATA"]) / "porto_alegre/poa_osm.pbf")
    with tempfile.TemporaryDirectory() as folder:
        write_population(streets, Path(folder), Population(("A", "B"), (("A", "B"),), 100, 0))
        trips = [piece for trip in read_study(Reader(streets), Path(folder)).trips for piece in pieces(trip)]
    artifact = build_artifact("map-matching-gru")
    bottom, top, weights = Half(artifact, False), Half(artifact, True), artifact.weights
    own, other = (
        bottom.encode(weights, {"slots": np.stack([trip_input(t, name) for t in trips])}) for name in "AB"
    )
    ports = guide_for(streets, artifact.manifest.settings).lessons(
        own + other, [t.truth.edges for t in trips]
    )
    slopes = top.gradient(weights, ports, own + other, [], None)[1]
    nearer: list[bool] = []
    for trip, its, slope in zip(trips, own, slopes, strict=True):
        live = (its[:, 0] > 0) & slope[:, 1:3].any(axis=1)
        xy, way = 1000 * its[live, 1:3] / its[live, :1], -slope[live, 1:3].astype(np.float64)
        line = streets.line(trip.truth.edges)
        route = cKDTree(np.linspace(line[:-1], line[1:], 20).reshape(-1, 2))
        moved = xy + NUDGE_M * way / np.hypot(*way.T)[:, None]
        nearer += list(route.query(moved)[0] < route.query(xy)[0])
    print(
        f"The gradient points toward the true route in {np.mean(nearer):.0%} of {len(nearer):,} slots (chance: 50%)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["intersection", "sums", "gradients"])
    parser.add_argument("--ids", type=int, default=100_000)
    parser.add_argument("--method", choices=get_args(Method), default="ec")
    arguments = parser.parse_args()
    if arguments.study == "intersection":
        intersection(arguments.method, arguments.ids)
    else:
        {"sums": costs, "gradients": gradients}[arguments.study]()


if __name__ == "__main__":
    main()
