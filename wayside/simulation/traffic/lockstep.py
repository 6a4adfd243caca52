"""Adds to a traffic report what its lockstep groups did."""

from collections.abc import Sequence
from typing import Any

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import TrafficData
from edge_agent.training.engine import Engine
from fleet_core.arrays import Indices
from fleet_core.artifact.folder import Artifact
from fleet_core.job.spec import Job
from fleet_core.lockstep.settings import MOST_MEMBERS
from wayside.report.drawing import Chart
from wayside.report.lockstep import draw_links, summarize
from wayside.simulation.records import Result
from wayside.simulation.traffic.links import weigh_links


def review_groups(
    job: Job, artifact: Artifact, results: Sequence[Result], series: Series, columns: Sequence[Indices]
) -> tuple[dict[str, Any] | None, list[Chart]]:
    """Links are weighed where the whole fleet trained a staged model as one group."""
    usages = [result.lockstep for result in results if result.lockstep]
    if not usages:
        return None, []
    weights = [result.staged_weights for result in results if result.staged_weights is not None]
    if len(weights) < len(results) or len(results) > MOST_MEMBERS or job.lockstep.size or job.lockstep.groups:
        return summarize(usages, None), []
    devices = [TrafficData(series.select(own), None, artifact.manifest).aligned for own in columns]
    links = weigh_links(Engine(artifact), [one for one in devices if one], weights)
    summary = summarize(usages, links)
    return summary, list(filter(None, [draw_links(links, summary)]))
