"""The coordinator's state machine: the devices that are connected, and the jobs that run on them."""

from collections.abc import Collection, Mapping

from coordinator.cluster.dispatch import WORKERS, Dispatch
from coordinator.cluster.worker import HEARTBEAT
from coordinator.lockstep.relay import Relay
from coordinator.phones.names import PHONES, is_phone
from coordinator.rounds.run import JobRun
from fleet_core.errors import ProtocolError
from fleet_core.lockstep.messages import GroupMessage
from fleet_core.protocol import messages as m


class Fleet:
    def __init__(self, *runs: JobRun) -> None:
        self.runs = {run.job_id: run for run in runs}
        self.tags: Mapping[str, Collection[str]] = {}  # by device
        self.online: set[str] = set()
        self.statuses: dict[str, m.Status] = {}
        self.relays: dict[int, Relay] = {}  # of the jobs whose devices have asked for lockstep groups
        self.dispatch = Dispatch()
        self._posted: m.Outgoing = []

    def post(self, outgoing: m.Outgoing) -> None:
        """Sends, at the next tick, messages that came of an operator's action."""
        self._posted += outgoing

    def start(self, run: JobRun) -> None:
        self.runs[run.job_id] = run
        for peer in sorted(self.online):
            if run in self.runs_for(peer):
                self.post(run.connected(peer))

    def is_worker(self, peer: str) -> bool:
        return WORKERS in self.tags.get(peer, ()) and not is_phone(peer)

    def aims_at(self, run: JobRun, peer: str) -> bool:
        if self.is_worker(peer):
            return False
        if is_phone(peer):  # anyone can enrol one, so a job must ask for them
            return PHONES in run.tags
        return not run.tags or not run.tags.isdisjoint(self.tags.get(peer, ()))

    def runs_for(self, peer: str) -> list[JobRun]:
        """Its running jobs, and for each task the newest finished job that has a model to serve."""
        aimed = [run for _, run in sorted(self.runs.items()) if self.aims_at(run, peer)]
        newest = {run.job.task: run.job_id for run in aimed if run.finished and run.versions.served_number}
        return [run for run in aimed if not run.finished or run.job_id >= newest.get(run.job.task, 0)]

    def connected(self, peer: str, now: float) -> m.Outgoing:
        self.lost(peer, now)
        self.online.add(peer)
        return [sent for run in self.runs_for(peer) for sent in run.connected(peer)]

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self.online.discard(peer)
        self.dispatch.lost(peer)
        if self._posted:
            self._posted = [sent for sent in self._posted if sent[0] != peer]
        for run in self.runs.values():
            run.lost(peer)
        for relay in self.relays.values():
            self.post(relay.lost(peer, now))
        return []

    def receive(self, peer: str, message: m.ToCoordinator, now: float) -> m.Outgoing:
        if isinstance(message, m.Status):
            self.statuses[peer] = message
            if self.is_worker(peer) and message.profile == HEARTBEAT.profile:
                self.dispatch.heard(peer)
            return []
        if isinstance(message, m.Settled):
            if self.is_worker(peer):
                self.dispatch.heard(peer)
            self.dispatch.receive(peer, message, now)
            return []
        run = self.runs.get(message.job_id)
        if run is None or not self.aims_at(run, peer):
            raise ProtocolError("unknown job")
        if isinstance(message, GroupMessage):
            if run.job_id not in self.relays:
                self.relays[run.job_id] = Relay(run.job_id, run.job.lockstep)
            return self.relays[run.job_id].receive(peer, message, now)
        return run.receive(peer, message, now)

    def tick(self, now: float) -> m.Outgoing:
        posted, self._posted = self._posted, []
        for job_id, relay in list(self.relays.items()):
            if run := self.runs.get(job_id):
                posted += relay.tick(now, run.started, relay.gathering and self._all_present(run))
            else:
                del self.relays[job_id]
        posted += self.dispatch.tick(now)
        return posted + [sent for run in self.runs.values() for sent in run.tick(now)]

    def _all_present(self, run: JobRun) -> bool:
        aimed_at = (peer for peer in self.tags if self.aims_at(run, peer))
        return not run.roster.joining and all(peer in run.holdings for peer in aimed_at)
