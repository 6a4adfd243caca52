"""A public list of places by itself, for whoever has no check-ins to read with it."""

from pathlib import Path

import pandas as pd

from edge_agent.intake.checkins.catalogue import build_catalogue
from edge_agent.intake.checkins.records import Catalogue
from edge_agent.intake.checkins.rows import Rows, read_rows
from edge_agent.intake.checkins.settings import CheckinData
from edge_agent.intake.files import open_sources
from fleet_core.errors import InputError


def read_catalogue(settings: CheckinData) -> Catalogue:
    return build_catalogue(pd.concat([file.frame for file in read_lists(settings)]), True, [])


def read_lists(settings: CheckinData) -> list[Rows]:
    if not settings.catalogue:
        raise InputError("the public list of places is needed. Set data.catalogue to its file")
    lists = [read_rows(source, settings, True) for source in open_sources([Path(settings.catalogue)])]
    if wrong := next((file for file in lists if file.clock), None):
        raise InputError(f"{wrong.file}: holds check-ins. Set data.catalogue to the file of places")
    return lists
