"""The files of a fleet's folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from coordinator.home.settings import CoordinatorSettings
from fleet_core.errors import InputError
from fleet_core.settings import load_settings

SETTINGS = "coordinator.toml"
AUTHORITY = "authority.pem"
AUTHORITY_KEY = "authority.key"
SIGNING_KEY = "coordinator.key"
OPERATOR_TOKEN = "operator.token"
VIEWER_TOKEN = "viewer.token"
STORE = "store.sqlite"
IRREPLACEABLE = (SETTINGS, AUTHORITY, AUTHORITY_KEY, SIGNING_KEY, OPERATOR_TOKEN, VIEWER_TOKEN, STORE)

# Made from the files above, and made again whenever they are missing or out of date.
SERVER = "server.pem"
CLIENT = "client.pem"
BROKER_CONFIGURATION = "mosquitto.conf"
BROKER_ACCESS = "mosquitto.acl"
REVOCATIONS = "revoked.crl"

PHONE_APP = "phone-app"  # written by `wayside phone build`


@dataclass(frozen=True)
class Home:
    path: Path
    settings: CoordinatorSettings

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            found = (path / SETTINGS).exists()
        except PermissionError:
            raise InputError(
                f"{path}: permission denied. Run as the user who owns the fleet's folder"
            ) from None
        if not found:
            raise InputError(
                f"{path}: no fleet here. Run `wayside fleet init`, or give its folder with --fleet"
            )
        return cls(path.resolve(), load_settings(CoordinatorSettings, path / SETTINGS))

    @property
    def phone_app(self) -> Path:
        return Path(self.settings.phones.app or self / PHONE_APP)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def read(self, name: str) -> str:
        try:
            return (self / name).read_text(encoding="ascii", errors="replace")
        except OSError as error:
            raise InputError(
                f"{self / name}: {error.strerror}. Copy it from the coordinator's folder, or restore a backup"
            ) from None
