"""Groups people by where they go, for the spread in a simulation's report."""

import numpy as np

from edge_agent.intake.checkins.records import Checkins

_NAMES = (
    ("south-west", "south", "south-east"),
    ("west", "centre", "east"),
    ("north-west", "north", "north-east"),
)


def districts_of(checkins: Checkins) -> dict[str, str]:
    """Nine districts of about as many people each, by the median of each person's positions."""
    positions = np.column_stack([checkins.catalogue.latitude, checkins.catalogue.longitude])
    centres = {}
    for person, visits in checkins.people.items():
        own = positions[visits.place]
        if len(own := own[~np.isnan(own[:, 0])]):
            centres[person] = np.median(own, axis=0)
    districts: dict[str, str] = {}
    northwards = np.array(sorted(centres, key=lambda person: centres[person][0]), object)
    for band, names in zip(np.array_split(northwards, 3), _NAMES, strict=True):
        eastwards = np.array(sorted(band, key=lambda person: centres[person][1]), object)
        for people, name in zip(np.array_split(eastwards, 3), names, strict=True):
            districts |= dict.fromkeys(people.tolist(), name)
    return districts
