"""Finds the fleet's Mosquitto, starts one if asked to, and makes it act on a revocation."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil
import structlog
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.home import folder
from coordinator.home.authority import Authority, new_key, pem
from fleet_core.errors import InputError
from fleet_core.identity.https import trusting

RELOAD_S = 0.3  # Mosquitto looks for signals every 0.1 s
SETTLE_S = 1.0  # a Mosquitto that has only just started dies of the signal to reload
START_S = 5.0

log = structlog.get_logger()


def find_mosquitto() -> str:
    program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")
    if program is None:
        raise InputError("Mosquitto is not installed. Install it, as with `apt install mosquitto`")
    return program


class Mosquitto:
    def __init__(self, home: folder.Home) -> None:
        self._home = home
        self._child: subprocess.Popen[bytes] | None = None

    def running(self) -> psutil.Process | None:
        """The Mosquitto whose command line names this fleet's configuration. A pid file could be stale."""
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                words = process.cmdline()[1:] if process.name() == "mosquitto" else []
                for word in map(Path, words):
                    given = word if word.is_absolute() else process.cwd() / word
                    if given.resolve() == self._home / folder.BROKER_CONFIGURATION:
                        return process
        return None

    def keep_running(self) -> None:
        if (self._child and self._child.poll() is None) or self.running():
            return
        configuration = self._home / folder.BROKER_CONFIGURATION
        self._child = subprocess.Popen(
            [find_mosquitto(), "-c", configuration],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        threading.Thread(target=_relay_log, args=[self._child], daemon=True).start()
        log.info("broker started", pid=self._child.pid)

    def start(self) -> None:
        """As `keep_running`, but a taken port is the operator's to mend."""
        if not self.running():
            settings = self._home.settings
            listen(settings.listen_on, settings.broker_port, "broker_port").close()
            self.keep_running()

    def reload(self) -> bool:
        """False if there is no broker to tell. One that starts later reads the new files anyway."""
        with contextlib.suppress(psutil.Error):
            if process := self.running():
                age_s = time.time() - process.create_time()
                time.sleep(min(max(SETTLE_S - age_s, 0), SETTLE_S))
                process.send_signal(signal.SIGHUP)
                return True
        return False

    def evict(self, name: str, authority: Authority) -> None:
        """Mosquitto has no command to close a connection, but it does close one when its name connects again."""
        threading.Thread(target=self._take_over, args=[name, authority], daemon=True).start()

    def _take_over(self, name: str, authority: Authority) -> None:
        time.sleep(RELOAD_S)
        settings = self._home.settings
        try:
            client = Client(CallbackAPIVersion.VERSION2, client_id=name)
            client.tls_set_context(speaking_as(name, authority))
            client.connect(settings.local_host, settings.broker_port)
            end = time.monotonic() + START_S
            while client.socket() and not client.is_connected() and time.monotonic() < end:
                client.loop(0.1)
            client.disconnect()
        except OSError as error:
            log.warning("cannot close a revoked device's connection", device=name, error=str(error))

    def stop(self) -> None:
        """Only a broker that this process started."""
        if self._child:
            self._child.terminate()
            self._child.wait()


def speaking_as(name: str, authority: Authority) -> ssl.SSLContext:
    """For one connection to the broker within the next minute, with a device's name and so its access."""
    key, tls = new_key(), trusting(pem(authority.certificate).decode())
    with tempfile.NamedTemporaryFile() as file:
        os.write(file.fileno(), pem(key) + pem(authority.issue(name, key.public_key(), time.time() + 60)))
        tls.load_cert_chain(file.name)
    return tls


def listen(address: str, port: int, setting: str) -> socket.socket:
    try:
        return socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {address} port {port}: {os.strerror(error.errno or 0)}. "
            f"Free the port, or change {setting} or bind in {folder.SETTINGS}"
        ) from None


def _relay_log(child: subprocess.Popen[bytes]) -> None:
    with child.stdout or contextlib.nullcontext(()) as lines:
        for line in lines:
            log.info("broker", line=line.decode(errors="replace").partition(": ")[2].strip())
