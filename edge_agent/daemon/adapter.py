"""Chooses the model to serve, fine-tunes it on the device's own records, and keeps it on the shelf.

Nothing here needs the uplink, and nothing that it learns reaches the weights that the fleet trains.
"""

import logging
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from edge_agent.daemon.duty import Duty
from edge_agent.daemon.live_device import LiveDevice
from edge_agent.daemon.shelf import Shelf, StoredWeights, pack, unpack
from edge_agent.lockstep.serving import GroupForecast
from edge_agent.rounds.participant import Participant, Version
from edge_agent.scheduler.scheduler import Scheduler
from edge_agent.serving.bulletin import Origin
from edge_agent.serving.outlook import Model
from fleet_core.arrays import Floats
from fleet_core.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Service:
    """One of the fleet's versions, while it is in service."""

    participant: Participant
    served: Version
    adapted: Floats | None = None
    adapted_to_s: int | None = None


class Adapter:
    def __init__(
        self,
        device: LiveDevice,
        duty: Duty,
        scheduler: Scheduler,
        shelf: Shelf,
        executor: Executor,
    ) -> None:
        """It fine-tunes each new version, and again when enough records are new."""
        self.adaptations = 0
        self._device, self._duty = device, duty
        self._scheduler, self._shelf, self._executor = scheduler, shelf, executor
        self._marks: Mapping[int, object] = {}  # of what was last put on the shelf, by job
        self._service: Service | None = None
        self._work: tuple[Service, int, Future[Floats]] | None = None

    def tick(self) -> None:
        self._choose()
        if self._work and self._work[2].done():
            self._finish(*self._work)
            self._work = None
        self._shelve_changes()
        service, newest_s = self._service, self._duty.newest_s
        if service is None or self._work:
            return
        due = service.adapted_to_s is None or abs(newest_s - service.adapted_to_s) >= self._duty.adapt_every_s
        if due and not self._scheduler.objection():
            self._work = service, newest_s, self._executor.submit(_personalize, service, self._duty)

    def _shelve_changes(self) -> None:
        """Each new version means that the personal weights have moved too, in any job, served or not."""
        marks = {}
        for job_id, participant in list(self._device.participants.items()):
            served, replica, service = participant.served, participant.replica, self._service
            if served is None or (digest := self._device.digests.get(job_id)) is None:
                continue
            if service is None or service.served is not served:
                service = Service(participant, served)
            marks[job_id] = (
                served.number,
                replica and replica.number,
                participant.finished,
                service.adapted_to_s,
            )
            if marks[job_id] != self._marks.get(job_id):
                self._shelf.put(job_id, _record(service, digest))
        self._marks = marks

    def _choose(self) -> None:
        """The newest job with a promoted model. Until there is one, the newest job, which it trains alone."""
        held = [(one, served) for one in list(self._device.participants.values()) if (served := one.served)]
        if not held:
            return
        participant, served = max(held, key=lambda pair: (pair[1].number > 0, pair[0].job_id))
        if self._service and self._service.served is served:
            return
        self._service = service = Service(participant, served)
        stored = self._device.restored.pop(participant.job_id, None)
        if stored and stored.version == served.number:
            service.adapted = unpack(stored.adapted) if stored.adapted else None
            service.adapted_to_s = stored.adapted_to_s
        self._device.in_service = participant.job_id
        log.info("serving version %d of job %d", served.number, participant.job_id)
        self._serve(service)

    def _finish(self, service: Service, newest_s: int, work: Future[Floats]) -> None:
        if work.cancelled() or self._scheduler.objection():  # cut short, so it is still due
            return
        service.adapted_to_s = newest_s
        try:
            weights = work.result()
        except InputError as error:
            log.warning("cannot personalize the model: %s", error)
            return
        self.adaptations += 1
        service.adapted = None if weights is service.served.weights else weights
        if service is self._service:
            self._serve(service)

    def _serve(self, service: Service) -> None:
        participant, adapted = service.participant, service.adapted
        origin = Origin(participant.job_id, service.served.number, adapted is not None)
        weights = service.served.weights if adapted is None else adapted
        engine, group = participant.learner.engine, self._device.groups.get(participant.job_id)
        together = GroupForecast(group, engine, weights) if group and engine.manifest.staging else None
        self._duty.serve(Model(origin, participant.job, engine, weights, together))


def _record(service: Service, digest: bytes) -> StoredWeights:
    learner, served = service.participant.learner, service.served
    personal = learner.with_personal(served.weights[: learner.shared])[learner.shared :]
    adapted = None if service.adapted is None else pack(service.adapted)
    return StoredWeights(
        1, digest, served.number, pack(served.weights), pack(personal), adapted, service.adapted_to_s
    )


def _personalize(service: Service, duty: Duty) -> Floats:
    """Goes on from the last fine-tuning, unless the fleet's own model does better on the newest held-out records."""
    learner, start = service.participant.learner, service.served.weights
    duty.take_in(learner)
    if service.adapted is not None:
        own, fleet = learner.score(service.adapted), learner.score(start)
        if own and fleet and own.error < fleet.error:
            start = service.adapted
    return learner.personalize(start)
