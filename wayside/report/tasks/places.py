"""What the report of `places` adds: popularity as a baseline, and what the ranking leans on."""

import numpy as np

from edge_agent.tasks.places.examples import TOP, hits_of
from edge_agent.tasks.places.history import History
from fleet_core.arrays import Indices
from fleet_core.ranking import SCALES_KM
from wayside.report.findings import Findings, Table
from wayside.simulation.people.outcome import Outcome

TERMS = (
    *(f"Nearness to the person's places, within about {1000 * scale:,.0f} m" for scale in SCALES_KM),
    "Visitors",
    "Visitors, further, for busy places",
    "Affinity of the person's embedding and the place's",
)


def findings(outcome: Outcome) -> Findings:
    atlas, artifact = outcome.dataset.public.atlas, outcome.artifact
    histories = [
        History.of(visits, atlas, True, outcome.dataset.public.has_split)
        for visits in outcome.dataset.people.values()
    ]
    visitors = np.bincount(np.concatenate([one.train for one in histories]), minlength=len(atlas.rows))
    ranked, tested = np.argsort(-visitors, kind="stable"), [one for one in histories if len(one.test)]
    districts, nearby = ranked // atlas.width, []
    for one in tested:
        theirs = np.zeros(atlas.districts, bool)
        theirs[one.train // atlas.width] = True
        nearby.append(_listed(ranked[theirs[districts]], one))
    baselines = {
        "popularity": _mean([_listed(ranked, one) for one in tested]),
        "popular_nearby": _mean(nearby),
    }
    coefficients = dict(zip(TERMS, artifact.weights[artifact.manifest.spans[0].place].tolist(), strict=False))
    caption = "A place's score is the sum of these terms, each on a logarithmic scale, times its coefficient."
    return Findings(
        baselines=baselines,
        tables=[
            Table("What the ranking leans on", ("Term", "Coefficient"), list(coefficients.items()), caption)
        ],
        details={"places": len(atlas.rows), "districts": atlas.districts, "coefficients": coefficients},
        notes=[
            "Both popularity baselines count everyone's visits exactly, with no privacy. "
            "The nearby one lists only places in districts where the person has been."
        ],
    )


def _listed(ranked: Indices, history: History) -> dict[str, float]:
    known = set(history.known.tolist())
    new = [slot for slot in ranked[: TOP + len(known)].tolist() if slot not in known]
    return hits_of(np.array(new, np.int64), history.test)


def _mean(lists: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([one[name] for one in lists])) for name in lists[0]}
