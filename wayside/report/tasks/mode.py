"""What the `mode` task adds to its report: F1, the confusion of modes, and the score with its own segmenting."""

import numpy as np

from edge_agent.intake.traces.trace import MODES
from fleet_core.arrays import Doubles, Indices
from wayside.report.findings import Findings, Table
from wayside.simulation.people.outcome import Outcome


def findings(outcome: Outcome) -> Findings:
    tested = {person.name: person.disclosed for person in outcome.people if person.disclosed}
    confusion = np.sum([one.confusion for one in tested.values()], axis=0)
    start = np.sum([one.start_confusion for one in tested.values()], axis=0)
    test = {"f1": macro_f1(confusion)}
    if labelled_s := sum(one.labelled_s for one in tested.values()):
        test["accuracy_by_time"] = float(sum(one.right_s for one in tested.values()) / labelled_s)
    teachers = [len(own.labelled) for own in outcome.dataset.people.values() if not own.tested]
    table = Table(
        "What each mode was taken for",
        ["Label", *(mode.capitalize() for mode in MODES), "F1"],
        [
            [mode.capitalize(), *row.tolist(), None if np.isnan(f1) else float(f1)]
            for mode, row, f1 in zip(MODES, confusion, f1_by_mode(confusion), strict=True)
        ],
        f"The {confusion.sum():,} labelled segments of {len(tested)} people who trained nothing. "
        f"{np.count_nonzero(teachers)} others taught with {sum(teachers):,} labels, and {teachers.count(0)} without "
        "any. Accuracy is by segment, as the labels cut them. Accuracy by time is with Wayside's own cuts.",
    )
    details = {"modes": MODES, "confusion": confusion.tolist(), "tested_people": sorted(tested)}
    return Findings(test, {"starting_point": {"f1": macro_f1(start)}}, [table], details=details)


def f1_by_mode(confusion: Indices) -> Doubles:
    """NaN for a mode that is neither labelled nor said."""
    either = confusion.sum(axis=0) + confusion.sum(axis=1)
    return np.where(either > 0, 2 * confusion.diagonal() / np.maximum(either, 1), np.nan)


def macro_f1(confusion: Indices) -> float:
    return float(np.nanmean(f1_by_mode(confusion)))
