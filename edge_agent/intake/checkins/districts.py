"""Groups people by where they go, for the spread in a simulation's report."""

import numpy as np

from edge_agent.intake.checkins.records import Checkins
from edge_agent.intake.whereabouts import districts_by


def districts_of(checkins: Checkins) -> dict[str, str]:
    """By the median of each person's positions."""
    positions = np.column_stack([checkins.catalogue.latitude, checkins.catalogue.longitude])
    centres = {}
    for person, visits in checkins.people.items():
        own = positions[visits.place]
        if len(own := own[~np.isnan(own[:, 0])]):
            centres[person] = np.median(own, axis=0)
    return districts_by(centres)
