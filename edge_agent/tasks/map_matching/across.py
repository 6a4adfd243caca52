"""Matching across parties: operators encode their own traces, and the middle server decodes the sums."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.tasks.map_matching import serving
from edge_agent.tasks.map_matching.definition import MatchingData
from edge_agent.tasks.map_matching.folder import with_traces
from edge_agent.tasks.map_matching.guides import FAINTEST
from edge_agent.tasks.map_matching.holdings import map_digest, read_traces, reader_for, trained_model
from edge_agent.tasks.map_matching.matcher import Matcher
from edge_agent.tasks.map_matching.slots import slot_times
from edge_agent.tasks.map_matching.trips import Trace, Trip
from edge_agent.vertical.half import Half
from edge_agent.vertical.post import Post
from edge_agent.vertical.task import Case, Holding, Service
from edge_agent.vertical.training import map_circle
from fleet_core.arrays import Floats
from fleet_core.map_matching import CHANNELS
from fleet_core.vertical.plan import Pair, Plan

TRIPS_AT_ONCE = 64
ONE_PLACE_KM = 0.005


def service(settings: MatchingData, plan: Plan, weights: Floats, out: Path | None) -> Holding[Service]:
    """An operator that is given no data adds zeros."""
    if out:
        serving.check_out(out)
    reader = reader_for(settings, settings.region or plan.terms.region)
    matcher = Matcher(reader.streets, trained_model(plan, weights))
    if out:
        work: Service = partial(_decode, plan, matcher, out, serving.credit(Path(settings.graph or "")))
    else:
        work = partial(_encode, plan, matcher, read_traces(reader, settings))
    return Holding(work, map_digest(reader.streets), reader.notes)


def _encode(plan: Plan, matcher: Matcher, traces: Mapping[str, Trace], post: Post, pair: Pair) -> str:
    records, half, circle = {post.name: traces}, Half(plan.artifact, False), map_circle(post, plan, pair)
    own = [Case(trip.person, trip.start_s, trip.end_s) for trip in serving.find_trips(records)]
    post.send(pair.middle, "trips", own)
    while asked := post.receive(pair.middle, "cases", list[Case | int]):
        maps = [
            np.zeros((one, CHANNELS), np.float32)
            if isinstance(one, int)
            else matcher.encode(with_traces(Trip(one.person, "", one.start_s, one.end_s), records), post.name)
            for one in asked
        ]
        circle.contribute(half.fixed(np.concatenate(maps)))
    return f"Encoded {len(own):,} trips for {pair.middle}."


def _decode(plan: Plan, matcher: Matcher, out: Path, credit: dict[str, str], post: Post, pair: Pair) -> str:
    half, circle, features = Half(plan.artifact, True), map_circle(post, plan, pair), []
    seen = [(case, name) for name in pair.operators for case in post.receive(name, "trips", list[Case])]
    trips = list(_merged(seen))
    for first in range(0, len(trips), TRIPS_AT_ONCE):
        some = trips[first : first + TRIPS_AT_ONCE]
        slots = [len(slot_times(trip.start_s, trip.end_s)) for trip, _ in some]
        for name in pair.operators:  # of another's trip it is told only how many zeros to add
            cases = [Case(trip.person, trip.start_s, trip.end_s) if name in by else None for trip, by in some]
            post.send(name, "cases", [case or count for case, count in zip(cases, slots, strict=True)])
        totals = half.floating(circle.open(sum(slots) * CHANNELS)).reshape(-1, CHANNELS)
        for (trip, by), total in zip(some, np.split(totals, np.cumsum(slots)[:-1]), strict=True):
            features.append(_matched(matcher, trip, total))
            del features[-1]["properties"]["records"]  # the middle cannot count them
            features[-1]["properties"]["operators"] = sorted(by)
    for name in pair.operators:
        post.send(name, "cases", [])
    return serving.write_geojson(serving.collection(features) | credit, out)


def _matched(matcher: Matcher, trip: Trip, total: Floats) -> dict[str, Any]:
    live = total[total[:, 0] > FAINTEST]
    if trip.start_s == trip.end_s or len(live) < 2:
        return serving.feature(trip, None, {"problem": "it has one record, and a route needs two"})
    if np.ptp(live[:, 1:3] / live[:, :1], axis=0).max() < ONE_PLACE_KM:
        return serving.feature(trip, None, {"problem": "all its records are at one place"})
    return serving.route_feature(matcher.streets, trip, matcher.decode(total))


def _merged(seen: Iterable[tuple[Case, str]]) -> Iterator[tuple[Trip, set[str]]]:
    """Two operators' trips of one person are one trip if they overlap in time."""
    by_person: dict[str, list[tuple[float, float, set[str]]]] = {}
    for case, name in sorted(seen, key=lambda one: (one[0].person, one[0].start_s)):
        spells = by_person.setdefault(case.person, [])
        if (
            spells
            and case.start_s <= spells[-1][1]
            and (case.start_s < spells[-1][1] or name not in spells[-1][2])
        ):
            start_s, end_s, names = spells.pop()
            spells.append((start_s, max(end_s, case.end_s), names | {name}))
        else:
            spells.append((case.start_s, case.end_s, {name}))
    for person, spells in by_person.items():
        for number, (start_s, end_s, names) in enumerate(spells, 1):
            yield Trip(person, str(number), start_s, end_s), names
