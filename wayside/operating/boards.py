"""What `wayside flash` and `wayside deploy` take from the fleet and from the operator's files."""

import contextlib
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from coordinator.api.client import Client
from coordinator.api.requests import Invite, Newcomer
from coordinator.home import folder
from edge_agent.daemon.settings import load_agent_settings
from edge_agent.privacy.policy import Policy
from firmware_profiles.bundle.kit import Site
from fleet_core.errors import InputError
from fleet_core.release import TRUST_ROOT
from fleet_core.settings import load_settings
from wayside.operating.device_list import read_device_list


def read_site(home: folder.Home, settings: Path | None, policy: Path | None) -> Site:
    """Checked here, where a mistake costs a line, and not on a board at the roadside."""
    settings_text = policy_text = None
    if settings:
        load_agent_settings(settings)
        settings_text = settings.read_text(encoding="utf-8-sig")
        if taken := {"profile", "policy"} & set(map(str.lower, tomllib.loads(settings_text))):
            raise InputError(f"{settings}: remove {min(taken)} from it, and give that with --{min(taken)}")
    if policy:
        load_settings(Policy, policy)
        policy_text = policy.read_text(encoding="utf-8-sig")
    release_root = (home / TRUST_ROOT).read_bytes() if (home / TRUST_ROOT).exists() else None
    return Site(home.read(folder.AUTHORITY), release_root, settings_text, policy_text)


def site_warning(site: Site) -> str | None:
    if site.release_root:
        return None
    return (
        "This fleet has no release keys, so the agent will take no updates. `wayside update init` makes them."
    )


def choose_boards(
    name: str | None, listing: Path | None, start: str | None, valid_days: float
) -> list[Newcomer]:
    if (name is None) == (listing is None) or (start and not listing):
        raise InputError("give either --name NAME, or --csv FILE with --from NAME if you like")
    try:
        boards = read_device_list(listing) if listing else [Newcomer(name=name or "")]
        Invite(devices=tuple(boards), valid_days=valid_days)
    except ValueError as error:
        raise InputError(str(error)) from None
    names = [board.name for board in boards]
    if start and start not in names:
        raise InputError(f"{listing}: no device is named {start!r}. Give --from one of its names")
    return boards[names.index(start) if start else 0 :]


def enrolled_names(client: Client) -> set[str]:
    return {device.name for device in client.devices() if device.state not in ("invited", "revoked")}


def check_new(client: Client, boards: Sequence[Newcomer]) -> None:
    """Before the slow work begins. It also shows that the coordinator is running."""
    if taken := enrolled_names(client) & {board.name for board in boards}:
        raise InputError(
            f"{min(taken)} is already enrolled. To replace it, first `wayside fleet revoke {min(taken)}`"
        )


@contextlib.contextmanager
def refusing_os_errors(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or place}: {error.strerror}. Check that it is there, may be used, and has room"
        ) from None
