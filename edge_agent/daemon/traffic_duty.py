"""A roadside unit's duty: it stores readings as they come, and publishes forecasts."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from edge_agent.daemon.duty import Part
from edge_agent.daemon.settings import AgentSettings
from edge_agent.intake.series import Series
from edge_agent.readings.pushed import Inlet
from edge_agent.readings.records import spell_time, wall_seconds
from edge_agent.readings.store import Store
from edge_agent.readings.surroundings import Surroundings
from edge_agent.readings.watcher import Watcher
from edge_agent.rounds.device import NotYet
from edge_agent.rounds.learner import Learner
from edge_agent.scheduler.feed import TrafficFeed, live_split
from edge_agent.serving.bench import BenchFeed
from edge_agent.serving.bulletin import Origin
from edge_agent.serving.exchange import Exchange
from edge_agent.serving.forecaster import Forecaster
from edge_agent.serving.outlook import Model, modelled
from edge_agent.serving.routes import TrafficRoutes
from edge_agent.serving.site_broker import SiteBroker
from edge_agent.serving.sources import Sources
from edge_agent.serving.web import Route
from edge_agent.tasks.traffic.data import load_traffic_model, trained_isolated
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.job.spec import TRAFFIC, Job, Privacy

TOO_FEW = "waiting for readings: there are too few to train on yet"


class TrafficDuty:
    def __init__(
        self,
        state: Path,
        settings: AgentSettings,
        client_id: str,
        forecasting: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        """`client_id` is its name at the site's own broker."""
        self.adapt_every_s = settings.forecast.adapt_hours * 3600
        zone = ZoneInfo(settings.data.timezone) if settings.data.timezone else None
        store = self.store = Store(
            state / "readings.db",
            settings.readings,
            settings.data,
            lambda: wall_seconds(datetime.now(UTC), zone),
        )
        self.surroundings = Surroundings(settings.data, store.series, self._renew)
        sources = self._sources = Sources(self.surroundings, Exchange(store, self._renew))
        forecaster = self.forecaster = Forecaster(
            store, settings.forecast, settings.alerts, sources.prepare_for, forecasting
        )
        self._borrowed = _borrow(Path(settings.forecast.model)) if settings.forecast.model else None
        forecaster.serve(self._borrowed)
        inlet = self._inlet = Inlet(store, settings.data, settings.readings.max_per_s)
        self._watcher = Watcher(store, settings.data, settings.readings)
        self._site = (
            SiteBroker(settings.mqtt, client_id, store, inlet, forecaster) if settings.mqtt.host else None
        )

    @property
    def newest_s(self) -> int:
        return self.store.newest_s

    @property
    def busy_since(self) -> float | None:
        return self.forecaster.busy_since

    def prepare(self, job: Job, manifest: Manifest) -> BenchFeed:
        if job.task != TRAFFIC:
            raise InputError(f"the agent's readings are for the traffic task, not for {job.task}")

        def read() -> Series:
            series = self.store.series()
            if series is None:
                raise NotYet(TOO_FEW)
            return modelled(series, job, manifest)

        try:
            live_split(read())
        except InputError:
            raise NotYet(TOO_FEW) from None
        feed = BenchFeed(self.forecaster.bench, read, job, manifest, self._sources)
        if not feed.examples:
            raise NotYet(TOO_FEW)
        return feed

    def specialize(self, learner: Learner, artifact: Artifact) -> Learner:
        return learner

    def take_in(self, learner: Learner) -> None:
        assert isinstance(learner.data, TrafficFeed)
        learner.data.take_in()

    def serve(self, model: Model) -> None:
        self.forecaster.serve(model if model.origin.version else self._borrowed or model)

    def routes(self) -> Mapping[str, Route]:
        return TrafficRoutes(self.store, self._inlet, self.forecaster).table

    def parts(self) -> list[Part]:
        return [one.run for one in (self.forecaster, self._watcher, self.surroundings, self._site) if one]

    def describe(self) -> dict[str, Any]:
        store, bulletin = self.store, self.forecaster.bulletin
        return {
            "newest_reading": spell_time(store.newest_s) if store.newest_s else None,
            "sensors": len(bulletin.sensors),
            "readings": store.counts(),
            "model": bulletin.model,
            "scores": self.forecaster.scores,
            "reader_peak_mib": round(self._watcher.child_peak_mib, 1),
            "problems": [
                store.disk_problem and f"readings cannot be written: {store.disk_problem}",
                self.forecaster.problem,
                self._site and self._site.problem,
                *self.surroundings.problems,
                *list(self._watcher.problems.values())[:20],
            ],
        }

    def chores(self) -> None:
        if self.store.disk_problem:
            self.store.flush()

    def interrupt(self) -> None:
        self._watcher.interrupt()
        self._sources.exchange.stop()
        self.forecaster.hurry()

    def close(self) -> None:
        self.store.close()

    def _renew(self) -> None:
        self.forecaster.renew()


def _borrow(folder: Path) -> Model:
    artifact = load_traffic_model(folder)
    room = int(artifact.manifest.settings["sensors"])
    job = Job(privacy=Privacy(unit="subject", subjects=room)) if trained_isolated(artifact) else Job()
    return Model(Origin(0, 0, personalized=False), job, Engine(artifact), artifact.weights)
