"""Checks everything that the agent was given, then runs it until a signal asks it to stop."""

import logging
import signal
import sys
import threading
from pathlib import Path

from edge_agent.daemon.footprint import start_lean
from edge_agent.daemon.settings import POLICY_FILE, AgentSettings, UnitSettings
from edge_agent.daemon.system import claim_notifications, sole_use_of
from edge_agent.enrolment import load_credentials
from edge_agent.privacy.policy import Policy
from edge_agent.serving.settings import read_secret
from fleet_core.errors import InputError
from fleet_core.profile import Profile
from fleet_core.settings import load_settings

SWITCH_S = 0.0001  # the longest that a request waits for a busy thread to hand over; Python's own is 5 ms
BYTES_PER_CELL = 5  # on disk, with the database's own

log = logging.getLogger(__name__)


def run_agent(state: Path, settings: UnitSettings, profile: Profile) -> bool:
    """False if it stopped because a part of it failed."""
    policy = _load_policy(state, settings)
    if isinstance(settings, AgentSettings):
        _check_roadside(settings, profile)
    if settings.http.token_file:
        read_secret(settings.http.token_file, "http.token_file")
    credentials = load_credentials(state) if settings.uplink else None
    claim_notifications()
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # On a thread, since the main one may hold the event's own lock when the signal arrives.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    sys.setswitchinterval(SWITCH_S)
    with sole_use_of(state):
        if isinstance(settings, AgentSettings):
            start_lean()
        from edge_agent.daemon.agent import Agent  # and with it onnxruntime

        return Agent(state, settings, policy, profile, credentials).run(stopping)


def _check_roadside(settings: AgentSettings, profile: Profile) -> None:
    if settings.most_cells * BYTES_PER_CELL > profile.storage.limit_mib << 20:
        raise InputError(
            f"the readings could outgrow the {profile.storage.limit_mib} MiB of the {profile.name} profile. "
            "Lower readings.keep_days or readings.max_sensors"
        )
    if settings.mqtt.password_file:
        read_secret(settings.mqtt.password_file, "mqtt.password_file")
    if settings.data.beside:
        log.warning("data.beside is not used on a device, which keeps only the value that it forecasts")


def _load_policy(state: Path, settings: UnitSettings) -> Policy:
    if settings.policy:
        return load_settings(Policy, Path(settings.policy))
    return load_settings(Policy, state / POLICY_FILE if (state / POLICY_FILE).exists() else None)
