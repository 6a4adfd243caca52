"""How a device joins a fleet, and keeps its certificate fresh."""

from edge_agent.enrolment.credentials import Credentials, load_credentials
from edge_agent.enrolment.joining import enrol, keep_fresh

__all__ = ["Credentials", "enrol", "keep_fresh", "load_credentials"]
