"""Builds the catalogue from a file of places or, without one, from what the check-ins say of their places."""

import numpy as np
import pandas as pd

from edge_agent.intake.checkins.positions import points_km
from edge_agent.intake.checkins.records import Catalogue
from edge_agent.intake.files import natural_order
from edge_agent.intake.table import listing

_SAME_PLACE_KM = 1.0


def build_catalogue(rows: pd.DataFrame, given: bool, notes: list[str]) -> Catalogue:
    """A place that is described several times has its median position and its most usual category."""
    rows = rows[rows["place"] != ""]
    ids = sorted(rows["place"].unique().tolist(), key=lambda name: (natural_order(name), name))
    row = pd.Index(ids).get_indexer(pd.Index(rows["place"]))
    written = rows[["latitude", "longitude"]].to_numpy()
    positions = pd.DataFrame(written).groupby(row).median().to_numpy()
    away_km = np.linalg.norm(points_km(*written.T) - points_km(*positions.T)[row], axis=1)
    if len(moved := np.unique(row[away_km > _SAME_PLACE_KM])):
        names = listing([ids[place] for place in moved], 3)
        notes.append(f"Places with positions over 1 km apart are put at their median: {names}.")
    if len(unplaced := np.flatnonzero(np.isnan(positions[:, 0]))) == len(ids):
        notes.append("No place has a position, so distances are unknown. Give them in data.catalogue.")
    elif len(unplaced):
        notes.append(f"Places without a position: {listing([ids[place] for place in unplaced], 3)}.")

    named = pd.DataFrame({"row": row, "name": rows["category"].to_numpy()}).query("name != ''")
    votes = named.groupby(["row", "name"]).size().sort_values(ascending=False, kind="stable").reset_index()
    usual = votes.drop_duplicates("row")
    codes, categories = pd.factorize(usual["name"], sort=True)
    category = np.full(len(ids), -1, np.int64)
    category[usual["row"].to_numpy()] = codes
    return Catalogue(tuple(ids), positions[:, 0], positions[:, 1], category, tuple(categories), given)
