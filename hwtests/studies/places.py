"""`places` on Gowalla, beside a tuned central BPR.

python -m hwtests.studies.places DATA_FOLDER/poi_gowalla [--no-fleet]
"""

import tempfile
from pathlib import Path

import numpy as np
import typer
from scipy.sparse import csr_matrix

from edge_agent.intake.checkins import TEST, TRAIN, VALIDATION, CheckinData, Checkins, read_checkins
from hwtests.studies.bpr import tuned_recall
from wayside import load_simulation, simulate


def matrix_of(checkins: Checkins, part: int) -> csr_matrix:
    """People by places, with a one where they have been."""
    places = [np.unique(visits.place[visits.part == part]) for visits in checkins.people.values()]
    starts, columns = np.cumsum([0, *map(len, places)]), np.concatenate(places)
    return csr_matrix(
        (np.ones(len(columns), np.float32), columns, starts), (len(places), len(checkins.catalogue))
    )


def main(data: Path, fleet: bool = True) -> None:
    """Prints Recall@10 on the test split."""
    for epsilon in ("8", "inf") if fleet else ():
        flags = {"task": "places", "data.paths": [str(data)]}
        with tempfile.TemporaryDirectory() as out:
            report = simulate(load_simulation(None, [f"privacy.epsilon={epsilon}"], flags), Path(out))
        found = {"fleet": report.test, **report.baselines}
        print(
            f"Epsilon {epsilon}:", ", ".join(f"{name} {one['recall10']:.4f}" for name, one in found.items())
        )
    checkins = read_checkins(CheckinData(paths=(str(data),)))
    train, tune, test = (matrix_of(checkins, part) for part in (TRAIN, VALIDATION, TEST))
    print(f"Central BPR: {tuned_recall(train, tune, test, print):.4f}")


if __name__ == "__main__":
    typer.run(main)
