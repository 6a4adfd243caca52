"""The trip planner against a slow, obvious search, and its speed: `python -m hwtests.studies.trips`."""

import os
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import typer

from coordinator.trips.planner import Planner, open_planner
from coordinator.trips.records import PlanRequest, Point
from coordinator.trips.settings import TripSettings
from hwtests.studies.slow_transit import SlowSearch

SCATTER_DEGREES = 0.001
MOST_DRAWS = 10  # for each trip wanted


def settings_of(folder: Path) -> TripSettings:
    return TripSettings(
        osm=str(next(folder.glob("*.pbf"))), gtfs=tuple(sorted(map(str, folder.glob("*.zip"))))
    )


def random_trips(planner: Planner, seed: int) -> Iterator[PlanRequest]:
    """Between points near random junctions, on a day that all feeds cover.

    Each leaves within half an hour of a random vehicle's start, since a sample feed may hold only part of the day.
    """
    rng, city = np.random.default_rng(seed), planner.city
    first = max(feed.calendar.first_day for feed in city.feeds)
    days = (min(feed.calendar.last_day for feed in city.feeds) - first).days
    starts = np.concatenate(
        [one.calls.depart[one.calls.first[one.run_trip]] + one.run_shift for one in city.feeds]
    )
    while True:
        ends = rng.choice(city.footpaths.roads.junctions, 2) + rng.uniform(-1, 1, (2, 2)) * SCATTER_DEGREES
        seconds = int(rng.choice(starts) + rng.integers(-1800, 1800)) % 86_400
        depart = datetime.fromordinal(first.toordinal()) + timedelta(int(rng.integers(days + 1)), seconds)
        yield PlanRequest(Point(*ends[0].tolist()), Point(*ends[1].tolist()), depart.isoformat())


def both_arrivals(planner: Planner, slow: SlowSearch, request: PlanRequest) -> tuple[int | None, int | None]:
    plan = planner.plan(msgspec.structs.replace(request, modes=("transit",)))
    ours = min((int(option.arrive.timestamp()) for option in plan.options), default=None)
    origin, destination = ((point.lat, point.lon) for point in (request.origin, request.destination))
    return ours, slow.earliest_arrival(origin, destination, plan.depart)


def main(
    folder: Annotated[
        Path | None, typer.Argument(help="A .pbf and GTFS zips. Default: porto_alegre.")
    ] = None,
    trips: int = 200,
    seed: int = 0,
    check: bool = True,
) -> None:
    """Draws trips until that many have a journey by public transport, and checks all that it drew.

    It times whole answers to those, with every mode and as JSON. The status is 1 if any arrival differs.
    """
    settings = settings_of(folder or Path(os.environ["WAYSIDE_DATA"]) / "porto_alegre")
    with open_planner(settings) as planner:
        planner.warm_up()
        requests, times, options = [], [], []
        for request in islice(random_trips(planner, seed), MOST_DRAWS * trips):
            requests.append(request)
            wall, cpu = time.perf_counter(), time.process_time()
            msgspec.json.encode(plan := planner.plan(request))
            if any(option.mode == "transit" for option in plan.options):
                times.append((time.perf_counter() - wall, time.process_time() - cpu))
                options.append(len(plan.options))
            if len(times) == trips:
                break
        for name, ms in zip(("Wall", "CPU"), 1000 * np.array(times).T, strict=True):
            median, high, most = np.percentile(ms, [50, 95, 100])
            print(f"{name} ms a query: median {median:.1f}, 95th percentile {high:.1f}, slowest {most:.1f}")
        print(f"Options a query: {np.mean(options):.1f}", flush=True)
        if not check:
            return
        slow = SlowSearch(settings, planner.city.footpaths)
        pairs = [both_arrivals(planner, slow, request) for request in requests]
    wrong = [(request, pair) for request, pair in zip(requests, pairs, strict=True) if pair[0] != pair[1]]
    served = sum(theirs is not None for _, theirs in pairs)
    print(f"Equal to the second: {len(pairs) - len(wrong)} of {len(pairs)}. {served} have a journey.")
    for request, pair in wrong:
        print(request, pair)
    raise typer.Exit(bool(wrong))


if __name__ == "__main__":
    typer.run(main)
