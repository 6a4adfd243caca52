"""A real device and scheduler on an emulated board, which sees its district's readings as they arrive."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.privacy.ledger import Ledger
from edge_agent.rounds.device import Device
from edge_agent.rounds.participant import Participant, Version
from edge_agent.scheduler.feed import TrafficFeed
from edge_agent.scheduler.scheduler import Scheduler
from edge_agent.scheduler.triggers import Trigger
from edge_agent.tasks.traffic import Split, TrafficData, baselines
from edge_agent.training.engine import Engine
from fleet_core.arrays import Flags, Floats, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job, Participation
from fleet_core.protocol import messages as m
from wayside.simulation.records import JOB_ID
from wayside.simulation.settings import Simulation
from wayside.simulation.stream.board import Board, Timeline
from wayside.simulation.traffic.resident import District

MakeTrigger = Callable[[Participation, float], Trigger]


@dataclass(frozen=True)
class Service:
    """What a device forecasts with, from origin `step` until the next of these."""

    step: int
    shared: Floats
    personalized: Floats
    fallback: Flags


class Unit(Device):
    def __init__(
        self,
        district: District,
        simulation: Simulation,
        board: Board,
        timeline: Timeline,
        engines: dict[bytes, Engine],
        trigger: MakeTrigger,
    ) -> None:
        policy = simulation.policy
        super().__init__(district.identity.name, self._open_feed, policy, Ledger(policy), board, engines)
        self.district, self.board = district, board
        self.schedule = Scheduler(board.profile, board.probe, clock=board, trigger=trigger)
        self.services: list[Service] = []
        self.held_back: Counter[str] = Counter()  # time steps, by the reason that it gave
        self._timeline, self._isolated = timeline, simulation.privacy.unit == "subject"
        self._taken_up: Version | None = None
        self._personalizing: Future[Service] | None = None

    @property
    def participant(self) -> Participant | None:
        return self.participants.get(JOB_ID)

    def new_step(self) -> None:
        """A reading has arrived. It personalizes any newly promoted model, and serves the old one meanwhile."""
        participant = self.participant
        self.held_back.update(self.schedule.status().why_not.values())
        if participant and participant.served and participant.served is not self._taken_up:
            self._taken_up = participant.served
            if participant.served.number:
                self._personalizing = self.board.submit(
                    self._personalize, participant, participant.served.weights
                )

    def tick(self, now: float) -> m.Outgoing:
        if self._personalizing and self._personalizing.done():
            self.services.append(self._personalizing.result())
            self._personalizing = None
        return super().tick(now)

    def forecast(self, origins: Indices, personalized: bool = True) -> Floats:
        """(origins, HORIZON, sensors), each from the model and the readings that the device had by then."""
        forecast = baselines.last_value(self.district.series, origins)
        if self.participant is None:
            return forecast
        engine = self.participant.learner.engine
        in_use = np.searchsorted([service.step for service in self.services], origins, side="right") - 1
        for index in np.unique(in_use[in_use >= 0]):
            service, rows = self.services[index], in_use == index
            known = self._until(int(origins[rows].max()))
            # Scalers and neighbours are fitted on the steps before the service began. Later features look back only.
            split = Split(service.step, service.step, len(known.values))
            data = TrafficData(
                known, self.district.graph, engine.manifest, split=split, isolated=self._isolated
            )
            weights, fallback = (
                (service.personalized, service.fallback) if personalized else (service.shared, None)
            )
            forecast[rows] = data.forecast(partial(engine.predict, weights), origins[rows], fallback)
        return forecast

    def joined(self, participant: Participant) -> None:
        self.schedule.adopt(participant)
        super().joined(participant)

    def _open_feed(self, _job: Job, manifest: Manifest) -> TrafficFeed:
        self._feed = TrafficFeed(self._arrived, self.district.graph, manifest, isolated=self._isolated)
        return self._feed

    def _arrived(self) -> Series:
        return self._until(self._timeline.step_at(self._timeline.now))

    def _until(self, step: int) -> Series:
        return self.district.series.at(slice(step))

    def _personalize(self, participant: Participant, shared: Floats) -> Service:
        learner = participant.learner
        self._feed.take_in()
        weights = learner.personalize(shared)
        fallback = self._feed.data.calibrate(partial(learner.engine.predict, weights))
        return Service(self._timeline.step_at(self.board.now()) + 1, shared, weights, fallback)
