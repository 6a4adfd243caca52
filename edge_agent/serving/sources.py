"""What a live model reads beside the device's own readings, joined alike for training and for forecasts."""

from dataclasses import dataclass

from edge_agent.intake.series import Series
from edge_agent.readings.surroundings import Surroundings
from edge_agent.scheduler.feed import live_split
from edge_agent.serving.exchange import Exchange
from edge_agent.serving.outlook import Model, is_isolated, modelled
from edge_agent.tasks.traffic import TrafficData
from edge_agent.tasks.traffic.areas import Heard
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job


@dataclass(frozen=True)
class Sources:
    surroundings: Surroundings
    exchange: Exchange

    def prepare(self, series: Series, job: Job, manifest: Manifest, heard: Heard | None) -> TrafficData:
        own = self.surroundings.around(modelled(series, job, manifest))
        graph = self.surroundings.graph(own)
        data = TrafficData(own, graph, manifest, split=live_split(own), isolated=is_isolated(job))
        data.hear(heard)
        return data

    def prepare_for(self, series: Series, model: Model) -> TrafficData:
        return self.prepare(series, model.job, model.engine.manifest, self.exchange.heard(model.origin.job))
