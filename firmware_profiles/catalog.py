"""Finds a profile: a built-in one by name, a user's by path, or that of the board we are running on."""

import os
import platform
from pathlib import Path

from fleet_core.errors import InputError
from fleet_core.profile import Profile
from fleet_core.settings import load_settings

BOARDS = Path(__file__).with_name("boards")
DEVICE_TREE_MODEL = Path("/proc/device-tree/model")
_GENERIC = {"aarch64": "rsu-arm", "arm64": "rsu-arm", "x86_64": "rsu-x86", "amd64": "rsu-x86"}


def profile_names() -> list[str]:
    """Of the built-in profiles."""
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def load_profile(name_or_path: str | Path | None = None) -> Profile:
    """A built-in profile, or the one in a TOML file. With None, the profile of this machine."""
    if name_or_path is None:
        model = DEVICE_TREE_MODEL.read_text(errors="replace") if os.access(DEVICE_TREE_MODEL, os.R_OK) else ""
        return recognize(model, platform.machine())
    text = str(name_or_path)
    if text in profile_names():
        return load_settings(Profile, BOARDS / f"{text}.toml")
    if text.endswith(".toml") or os.sep in text:
        try:
            return load_settings(Profile, Path(text))
        except InputError as error:  # a clash between two keys comes with no file name
            raise InputError(str(error) if Path(text).name in str(error) else f"{text}: {error}") from None
    raise InputError(
        f"unknown profile {text!r}. Choose one of {', '.join(profile_names())}, or give a .toml file"
    )


def recognize(model: str, machine: str) -> Profile:
    """The profile for a device tree's model name, or else the generic one for the architecture."""
    if machine.lower() not in _GENERIC:
        raise InputError(
            f"this system is {machine}, but Wayside runs on aarch64 and x86_64. Install a 64-bit system"
        )
    for profile in map(load_profile, profile_names()):
        if model.startswith(profile.models):
            return profile
    return load_profile(_GENERIC[machine.lower()])
