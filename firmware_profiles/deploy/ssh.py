"""Runs a command on a unit with OpenSSH's client, which reads the user's own configuration, agent and known hosts."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fleet_core.errors import InputError

CONNECT_S = 15
_SSH_FAILED = 255
_DESTINATION = re.compile(r"([A-Za-z0-9_][\w.-]*@)?[A-Za-z0-9_:][\w.:%-]*", re.ASCII)
# On the command line, these win over any configuration file.
_OPTIONS = (
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "BatchMode=yes",
    "ControlPath=none",
    "ForwardAgent=no",
    "ClearAllForwardings=yes",
    f"ConnectTimeout={CONNECT_S}",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=8",
    "LogLevel=ERROR",
)


@dataclass(frozen=True)
class Ssh:
    destination: str  # [user@]host
    port: int | None = None
    identity: Path | None = None
    config: Path | None = None  # in place of ~/.ssh/config

    def __post_init__(self) -> None:
        if not _DESTINATION.fullmatch(self.destination):
            raise InputError(f"{self.destination!r} is not a host. Write it as in pi@rsu-17.example.org")
        if self.port is not None and not 1 <= self.port <= 65_535:
            raise InputError(f"{self.port} is not a port. Give one from 1 to 65535")
        for path in (self.identity, self.config):
            if path and not path.is_file():
                raise InputError(f"{path}: no such file. Check the path")

    def run(self, script: str, stdin: IO[bytes]) -> bytes:
        """The output of a line of shell. A failure raises InputError with the unit's own last words."""
        try:
            done = subprocess.run(self.command(script), stdin=stdin, capture_output=True, check=False)
        except FileNotFoundError:
            raise InputError("ssh is missing. Install OpenSSH's client: apt install openssh-client") from None
        if done.returncode:
            raise InputError(f"{self.destination}: {self._explain(done.returncode, done.stderr)}")
        return done.stdout

    def command(self, script: str, *flags: str) -> list[str]:
        """Options among `flags` win over all others."""
        options = (f"-o{option}" for option in _OPTIONS)
        return ["ssh", "-T", *flags, *options, *self._flags(), "--", self.destination, script]

    def _flags(self) -> list[str]:
        given = {"-p": self.port, "-i": self.identity, "-F": self.config}
        return [word for flag, value in given.items() if value for word in (flag, str(value))]

    def _explain(self, status: int, stderr: bytes) -> str:
        said = stderr.decode(errors="replace").strip()
        last = "".join(filter(str.isprintable, said.rpartition("\n")[2])).rstrip(".")
        if status != _SSH_FAILED:
            if last.startswith("sudo:") or "sudo: " in last:
                return f"{last}. Log in as root, or as a user whom sudo asks for no password"
            if "python3" in last and "not found" in last:
                return "it has no python3. Install Python 3.11 or 3.13 there"
            return last.removeprefix("wayside: ") or f"the installer ended with status {status}"
        if "IDENTIFICATION HAS CHANGED" in said:
            return (
                "its host key has changed, so this may be another machine. If the unit was reinstalled, "
                "remove the old key with `ssh-keygen -R`, and log in once with ssh"
            )
        if "Host key verification failed" in said:
            return "its host key is not known. Log in once with ssh, and compare the fingerprint with the unit's own"
        if "Permission denied" in said:
            return "it refused the login. Put your key there with ssh-copy-id, or give one with --identity"
        return f"cannot be reached ({last}). Check its address and port, and that it is switched on"
