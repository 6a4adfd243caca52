"""The privacy that this device has spent, in zCDP. It is on disk before anything that it pays for is sent."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge_agent.privacy.policy import Policy
from fleet_core.errors import InputError
from fleet_core.job.spec import Privacy
from fleet_core.privacy.accountant import epsilon_for
from fleet_core.storage import write_durably


class Account(msgspec.Struct, frozen=True):
    unit: Literal["device", "subject"]
    rho: Annotated[float, msgspec.Meta(ge=0)]


class Book(msgspec.Struct, frozen=True):
    format: Literal[1]
    accounts: dict[str, Account]


class Overdrawn(Exception):
    """The release was not paid for and must not be sent. The message is for the operator."""


class Ledger:
    def __init__(self, policy: Policy, path: Path | None = None) -> None:
        self._policy, self._path = policy, path
        self._accounts: dict[str, Account] = {}
        self.stuck = False  # the last write failed, as on a full disk
        if path and path.exists():
            try:
                self._accounts = msgspec.json.decode(path.read_bytes(), type=Book).accounts
            except (msgspec.MsgspecError, UnicodeDecodeError) as error:
                raise InputError(
                    f"{path}: the privacy ledger is damaged or from a newer release ({error}). Restore it or "
                    "upgrade; deleting it would forget what has been spent"
                ) from None

    def job_epsilon(self, job_id: int, privacy: Privacy) -> float:
        account = self._accounts.get(_key(job_id, privacy))
        return epsilon_for(account.rho if account else 0.0, privacy.delta)

    def lifetime_epsilon(self) -> float:
        """Over all jobs with noise, for the policy's unit."""
        return self._lifetime(self._accounts)

    def charge(self, job_id: int, privacy: Privacy, rho: float) -> None:
        """Pays for one release, if both the job's budget and the owner's allow it."""
        key = _key(job_id, privacy)
        spent = rho + (self._accounts[key].rho if key in self._accounts else 0.0)
        accounts = {**self._accounts, key: Account(privacy.unit, spent)}
        if epsilon_for(spent, privacy.delta) > privacy.budget:
            raise Overdrawn("the job's privacy budget is spent")
        if self._lifetime(accounts) > self._policy.lifetime_epsilon:
            raise Overdrawn("the device's lifetime privacy budget is spent")
        if self._path:
            try:
                write_durably(self._path, msgspec.json.encode(Book(1, accounts)))
            except OSError as error:
                self.stuck = True
                raise Overdrawn(f"the privacy ledger cannot be written: {error.strerror}") from None
        self._accounts, self.stuck = accounts, False

    def recover(self) -> bool:
        """Whether it can be written again."""
        if self.stuck and self._path:
            with contextlib.suppress(OSError):
                write_durably(self._path, msgspec.json.encode(Book(1, self._accounts)))
                self.stuck = False
        return not self.stuck

    def _lifetime(self, accounts: dict[str, Account]) -> float:
        # A subject can turn a device's update around, which is twice as far as zeroing it: four times the
        # rho. The other way there is no bound.
        factors = {("subject", "device"): 4.0, ("device", "subject"): math.inf}
        rho = sum(one.rho * factors.get((self._policy.unit, one.unit), 1.0) for one in accounts.values())
        return epsilon_for(rho, self._policy.delta)


def _key(job_id: int, privacy: Privacy) -> str:
    return f"{job_id}/{privacy.unit}"
