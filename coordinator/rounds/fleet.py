"""The coordinator's state machine: the devices that are connected, and the jobs that run on them."""

from coordinator.rounds.run import JobRun
from fleet_core.errors import ProtocolError
from fleet_core.protocol import messages as m


class Fleet:
    def __init__(self, *runs: JobRun) -> None:
        self.runs = {run.job_id: run for run in runs}
        self.online: set[str] = set()
        self.statuses: dict[str, m.Status] = {}
        self._posted: m.Outgoing = []

    def post(self, outgoing: m.Outgoing) -> None:
        """Sends, at the next tick, messages that came of an operator's action."""
        self._posted += outgoing

    def connected(self, peer: str, now: float) -> m.Outgoing:
        self.online.add(peer)
        return [sent for run in self.runs.values() for sent in run.connected(peer)]

    def lost(self, peer: str, now: float) -> m.Outgoing:
        self.online.discard(peer)
        for run in self.runs.values():
            run.lost(peer)
        return []

    def receive(self, peer: str, message: m.ToCoordinator, now: float) -> m.Outgoing:
        if isinstance(message, m.Status):
            self.statuses[peer] = message
            return []
        if message.job_id not in self.runs:
            raise ProtocolError("unknown job")
        return self.runs[message.job_id].receive(peer, message, now)

    def tick(self, now: float) -> m.Outgoing:
        posted, self._posted = self._posted, []
        return posted + [sent for run in self.runs.values() for sent in run.tick(now)]
