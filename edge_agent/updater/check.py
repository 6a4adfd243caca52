"""One look for a release, in a process that the launcher starts and that ends when it is done.

It tells the coordinator how the device stands, and downloads and installs what the signed index offers it. It
may be killed at any line: the next run goes on from what is on the disk.
"""

import contextlib
import logging
import platform
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from edge_agent.daemon.settings import SETTINGS_FILE, load_agent_settings
from edge_agent.enrolment import Credentials, load_credentials
from edge_agent.scheduler.budget import AGENT_USE, UPDATER_USE, DataBudget
from edge_agent.scheduler.system import link_is_metered
from edge_agent.updater.choice import Choice, choose
from edge_agent.updater.download import download, held_bytes
from edge_agent.updater.line import Line, Waiting
from edge_agent.updater.slots import Slots
from edge_agent.updater.trust import verify
from fleet_core import release as r
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.https import Unreachable
from fleet_core.profile import Profile
from fleet_core.storage import write_durably

PLATFORM = r.platform_name(platform.machine(), "{}.{}".format(*sys.version_info))
COMPILE_BESIDE_MIB = 700  # under a lower memory limit, kernels are compiled once the old agent has stopped

log = logging.getLogger(__name__)


def check(root: Path, state: Path, settings: Path, load_profile: Callable[[str | None], Profile]) -> bool:
    """False if it is worth looking again soon. A release on trial does not pass until this has been true."""
    file = next((path for path in (settings / SETTINGS_FILE, state / SETTINGS_FILE) if path.exists()), None)
    own = load_agent_settings(file)
    if not own.uplink:
        return True
    profile, credentials = load_profile(own.profile), load_credentials(state)
    budget = DataBudget(profile.link.monthly_mb, state / UPDATER_USE, beside=state / AGENT_USE)
    line = Line(credentials, budget if profile.link.metered or link_is_metered() else None)
    with contextlib.closing(budget), contextlib.closing(Slots(root)) as slots:
        try:
            return _Look(slots, line, credentials, profile, state / "updates", settings / r.TRUST_ROOT).run()
        except Unreachable as error:
            log.warning("%s", error)
            return False


class _Look:
    def __init__(
        self, slots: Slots, line: Line, credentials: Credentials, profile: Profile, memory: Path, root: Path
    ) -> None:
        self._slots, self._line, self._profile = slots, line, profile
        self._name, self._memory, self._trust_root = credentials.identity.name, memory, root
        self._index, self._revision = r.Index(), 0
        self._told: Choice | None = None

    def run(self) -> bool:
        if not self._trust_root.exists():
            advice = f"Copy {r.TRUST_ROOT} there from the fleet's folder"
            self._tell(Choice("refused", None, f"{self._trust_root} is missing. {advice}"))
            return True
        with contextlib.suppress(OSError, msgspec.MsgspecError, UnicodeDecodeError, ProtocolError):
            self._believe(msgspec.json.decode((self._memory / "catalog.json").read_bytes(), type=r.Catalog))
        try:
            if catalog := self._tell(self._choose()):
                self._believe(catalog)
                write_durably(self._memory / "catalog.json", msgspec.json.encode(catalog))
                self._tell(self._choose())
        except ProtocolError as error:
            self._tell(Choice("refused", None, str(error)))
            return False
        if self._revision and not self._slots.boot.trial:
            self._slots.tidy(self._index)
        return self._act(self._choose())

    def _believe(self, catalog: r.Catalog) -> None:
        self._index = verify(catalog, self._trust_root.read_bytes(), self._memory / "tuf")
        self._revision = catalog.revision

    def _choose(self) -> Choice:
        return choose(self._index, self._slots.boot, self._name, PLATFORM)

    def _act(self, choice: Choice) -> bool:
        if choice.go_back:
            self._slots.begin_trial()
        if not choice.build or not choice.target:
            return True
        slots, build, version = self._slots, choice.build, choice.target
        try:
            slots.check_room(build, held_bytes(slots.bundles, build))
            bundle = download(self._line, build, slots.bundles)
        except Unreachable:
            raise
        except (Waiting, InputError, OSError) as error:
            share = held_bytes(slots.bundles, build) / build.size_bytes
            self._tell(Choice("waiting", version, f"{share:.0%} is here; {error}"))
            return True
        except ProtocolError as error:
            slots.note_failure(version, str(error))
        else:
            self._tell(Choice("installing", version))
            slots.install(bundle, version, self._profile.memory.limit_mib >= COMPILE_BESIDE_MIB)
        if slots.boot.trial:
            self._tell(self._choose())
            return True
        self._tell(Choice("failed", version, slots.boot.failures[version][-1]))
        return False

    def _tell(self, choice: Choice) -> r.Catalog | None:
        if choice == self._told:
            return None
        if choice.state != "current":
            log.info("%s", " ".join(filter(None, (choice.state, choice.target, choice.detail))))
        boot, detail, self._told = self._slots.boot, choice.detail[: r.MOST_DETAIL], choice
        running = boot.versions[boot.active]
        return self._line.check_in(
            r.Standing(running, PLATFORM, choice.state, choice.target, detail, self._revision)
        )
