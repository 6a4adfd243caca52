"""Keys and an SSH client configuration for a server that a test starts on loopback."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live import free_ports, wait_for


class Login:
    def __init__(self, folder, port):
        self.port, self.host_key, self.public_key = port, folder / "host", folder / "login.pub"
        self.known_hosts, self.config = folder / "known_hosts", folder / "ssh_config"
        for name in ("host", "login"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        self.trust(folder / "host.pub")
        self.config.write_text(
            f"Port {port}\nIdentityFile {folder / 'login'}\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile none\n"
            "StrictHostKeyChecking no\n"  # which `wayside deploy` must overrule
        )

    def trust(self, public_key):
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {public_key.read_text()}")


@contextlib.contextmanager
def sshd(folder):
    """A server on loopback that lets this user in by a key of the test's own. Yields the `Login`."""
    if not (program := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("no sshd: apt install openssh-server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # its empty jail, which a machine with no running sshd lacks
    login, log = Login(folder, *free_ports(1)), folder / "sshd.log"
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{login.port}\nHostKey {login.host_key}\nAuthorizedKeysFile {login.public_key}\n"
        "PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\n"
        f"SetEnv HOME={folder} PATH={Path(sys.executable).parent}:/usr/bin:/bin\n"
    )
    with subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            wait_for(lambda: log.exists() and "listening" in log.read_text(), "sshd")
            yield login
        finally:
            server.terminate()
