"""Check-ins in any layout, as each person's visits in time order and a catalogue of places."""

from edge_agent.intake.checkins.districts import districts_of
from edge_agent.intake.checkins.reader import read_checkins
from edge_agent.intake.checkins.records import TEST, TRAIN, VALIDATION, Catalogue, Checkins, Visits
from edge_agent.intake.checkins.settings import CheckinData

__all__ = [
    "TEST",
    "TRAIN",
    "VALIDATION",
    "Catalogue",
    "CheckinData",
    "Checkins",
    "Visits",
    "districts_of",
    "read_checkins",
]
