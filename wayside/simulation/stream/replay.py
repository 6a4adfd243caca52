"""Runs the coordinator and its devices in one process, jumping the clock from each event to the next."""

import heapq
import itertools
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from coordinator.rounds.events import JobEvent, RoundClosed
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.run import JobRun
from edge_agent.intake.series import Series
from edge_agent.scheduler.triggers import Trigger
from edge_agent.tasks.traffic import TrafficData
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats, Indices
from fleet_core.artifact.folder import Artifact
from fleet_core.identity.keys import COORDINATOR, Identity
from fleet_core.kernels.warm import warm_up
from fleet_core.profile import Profile
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import PACKET_BYTES
from wayside.simulation.records import JOB_ID
from wayside.simulation.regions import place_devices
from wayside.simulation.resident import CURVE_EXAMPLES
from wayside.simulation.settings import Simulation
from wayside.simulation.stream.board import Board, Timeline
from wayside.simulation.stream.unit import MakeTrigger, Unit
from wayside.simulation.traffic.resident import form_districts

LEAST_TICK_S = 0.05
TICK_SHARE = 0.25  # of the time since anything happened: timers are met closely, and quiet hours cost little


@dataclass
class Wire:
    """One direction of a device's link."""

    bytes: int = 0
    free_at: float = 0.0


class Replay:
    def __init__(
        self,
        simulation: Simulation,
        artifact: Artifact,
        series: Series,
        graph: Floats | None,
        columns: list[Indices],
        profiles: Sequence[Profile],
        watch: Callable[[JobEvent], None] = lambda _: None,
        trigger: MakeTrigger = Trigger,
    ) -> None:
        """`profiles` are dealt to the devices in turn."""
        _load_kernels(series.select(columns[0][:2]), artifact)
        self.first_step = int(simulation.stream.history * len(series.values))
        self.timeline = Timeline(series, self.first_step)
        self.events: list[JobEvent] = []
        self.closed_at: dict[int, float] = {}  # by round
        self.curve_examples = max(CURVE_EXAMPLES // len(columns), 32)
        self._watch, self._latency_s = watch, simulation.stream.latency_s
        identity = Identity(secrets.token_hex(2), COORDINATOR)
        districts = form_districts(identity.fleet, series, graph, columns)
        engines: dict[bytes, Engine] = {}
        self.units: dict[str, Unit] = {}
        self.run = JobRun(JOB_ID, simulation.job(), artifact, self._record)
        names = [one.identity.name for one in districts]
        self.run.promotions.districts = place_devices(simulation.job(), names, graph, columns)
        self.run.continuous = not simulation.privacy.noised  # a privacy budget is shared out over `rounds`
        keys = {one.identity.name: one.identity.public_key for one in districts}
        self.endpoints = {COORDINATOR: Endpoint(identity, keys, Fleet(self.run))}
        for district, profile in zip(districts, itertools.cycle(profiles)):
            board = Board(profile, self.timeline, simulation.stream)
            unit = Unit(district, simulation, board, self.timeline, engines, trigger)
            self.units[unit.name] = unit
            self.endpoints[unit.name] = Endpoint(district.identity, {COORDINATOR: identity.public_key}, unit)
        self.curves: dict[str, dict[int, float]] = {name: {} for name in self.units}
        self.up, self.down = ({name: Wire() for name in self.units} for _ in range(2))
        self._flying: list[tuple[float, int, str, str, bytes]] = []
        self._order = itertools.count()
        self._stirred_at = 0.0

    def play(self, end_step: int, until: Callable[[], bool] = lambda: False) -> None:
        """Goes on to the start of `end_step`, or until `until` holds."""
        timeline = self.timeline
        while (step := timeline.step_at(timeline.now)) < end_step and not until():
            self._turn()
            tick_s = max(TICK_SHARE * (timeline.now - self._stirred_at), LEAST_TICK_S)
            timeline.now = min(
                timeline.now + tick_s,
                timeline.start_of(step + 1),
                *(arrival for arrival, *_ in self._flying[:1]),
                *(unit.board.free_at for unit in self.units.values()),
            )
            if timeline.step_at(timeline.now) > step:
                for unit in self.units.values():
                    unit.new_step()

    def _turn(self) -> None:
        now = self.timeline.now
        inboxes: dict[str, list[tuple[str, bytes]]] = {}
        while self._flying and self._flying[0][0] <= now:
            _, _, sender, recipient, frame = heapq.heappop(self._flying)
            inboxes.setdefault(recipient, []).append((sender, frame))
            self._stirred_at = now
        for name, endpoint in self.endpoints.items():
            unit = self.units.get(name)
            if unit:
                unit.board.finish()
            started = time.thread_time()
            for sender, frame in inboxes.get(name, ()):
                endpoint.receive(sender, frame, now)
            frames = endpoint.poll(now)
            # A board's keys, masks and signatures take time as well. The coordinator's are taken as instant.
            ready_at = now + (unit.board.slowdown * (time.thread_time() - started) if unit else 0.0)
            for recipient, frame in frames:
                self._send(name, recipient, frame, ready_at)
            if unit:
                unit.board.begin()

    def _send(self, sender: str, recipient: str, frame: bytes, ready_at: float) -> None:
        device, way, wires = (
            (recipient, "down", self.down) if sender == COORDINATOR else (sender, "up", self.up)
        )
        unit, wire = self.units[device], wires[device]
        size = PACKET_BYTES + len(f"{unit.district.identity.fleet}/{way}/{device}") + len(frame)
        unit.schedule.count(size)
        wire.bytes += size
        wire.free_at = max(wire.free_at, ready_at) + 8 * size / (1e6 * unit.board.profile.link.mbit_s)
        heapq.heappush(
            self._flying, (wire.free_at + self._latency_s, next(self._order), sender, recipient, frame)
        )

    def _record(self, event: JobEvent) -> None:
        self.events.append(event)
        if isinstance(event, RoundClosed):
            self.closed_at[event.round] = self.timeline.now
            self._note_errors(event.round)
        self._watch(event)

    def _note_errors(self, round_: int) -> None:
        """The newest version on each device's held-out readings. This takes none of the fleet's time."""
        for name, unit in self.units.items():
            if unit.participant:
                learner = unit.participant.learner
                predict = partial(learner.engine.predict, learner.with_personal(self.run.versions.published))
                if score := learner.data.score(predict, self.curve_examples):
                    self.curves[name][round_] = score.error


def _load_kernels(series: Series, artifact: Artifact) -> None:
    """Or the first board to use a kernel would be charged for loading it on behalf of all."""
    warm_up()
    TrafficData(series, None, artifact.manifest).sample(1, np.random.default_rng(0))
