"""Map matching as a vertical task: its settings and defaults. Roads and kernels load only where they are used."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from edge_agent.vertical.task import DEFAULTS, Holding, Labels, Records, Service, VerticalData, VerticalTask
from fleet_core.arrays import Floats
from fleet_core.job.spec import Job
from fleet_core.vertical.plan import Plan

Method = Literal["hmm", "seq2seq", "deepmm", "horizontal", "vertical", "hmm_pooled", "untrained", "unsplit"]
People = Annotated[int, Meta(ge=0)]


class MatchingData(VerticalData, frozen=True):
    PATH_KEYS: ClassVar = {"paths": ".+", "graph": ".+"}

    graph: str | None = None  # the roads
    encoders: Literal["shared", "own"] = "shared"

    # For `simulate` alone.
    compare: tuple[Method, ...] = ("hmm", "horizontal", "vertical", "hmm_pooled", "untrained")
    dual_sim: People = 400  # generated for each pair
    single_sim: People = 100  # and for each operator
    trips: int = 1  # for each of them


class MapMatching(VerticalTask[MatchingData]):
    name = "map-matching"
    headline = "f1"
    settings = MatchingData
    defaults: ClassVar[Mapping[str, Any]] = {**DEFAULTS, "privacy.example_clip": 0.1}
    parts: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        part: {"part": part} for part in ("split", "encoder", "step")
    }

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        """Noise is added to each step, so with it the steps are few and large."""
        if job.privacy.noised:
            return {"rounds": 8, "training.learning_rate": 0.01}
        return {"rounds": 15, "training.batch_size": 16}

    def records(self, settings: MatchingData, plan: Plan) -> Holding[Records]:
        from edge_agent.tasks.map_matching.holdings import operator_records

        return operator_records(settings, plan)

    def labels(self, settings: MatchingData, plan: Plan) -> Holding[Labels]:
        from edge_agent.tasks.map_matching.holdings import true_routes

        return true_routes(settings, plan)

    def finish(self, plan: Plan, weights: Floats, out: Path) -> None:
        from edge_agent.tasks.map_matching.holdings import trained_model

        trained_model(plan, weights).save(out / "matcher")

    def service(
        self, settings: MatchingData, plan: Plan, weights: Floats, out: Path | None
    ) -> Holding[Service]:
        from edge_agent.tasks.map_matching.across import service

        return service(settings, plan, weights, out)
