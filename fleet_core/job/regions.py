"""Whether a job keeps a model for each region beside the global one, and how far they may part."""

from typing import Annotated, Literal

from msgspec import Meta

from fleet_core.settings import Settings

MOST_REGIONS = 64  # each costs the coordinator a few copies of the model, in memory and in every checkpoint


class Regions(Settings, frozen=True):
    """A device's region is the district that it was enrolled with."""

    mode: Literal["off", "bi-level", "clustered"] = "off"
    # The next three are for `bi-level`. `clustered` is the case 1, 0 and 1: regions that share nothing.
    share: Annotated[float, Meta(gt=0, le=1)] = 0.5  # of a region's step that follows its own cohorts
    pull: Annotated[float, Meta(ge=0, le=1)] = 0.05  # of its adjustment that a region gives up each round
    every: Annotated[int, Meta(ge=1)] = 2  # rounds; the others mix regions, so that blame can be placed
    count: Annotated[int, Meta(ge=2, le=MOST_REGIONS)] = 2  # that `simulate` groups its devices into
