"""An emulated board: qemu-system-aarch64, with this module in the place of the Raspberry Pi's firmware.

The guest reaches nothing but the given ports of this machine's loopback, which it sees at `FLEET_ADDRESS`.
"""

import contextlib
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hwtests.boot.disk import boot_partition

FLEET_ADDRESS = "10.0.2.100"
RELAY = Path(__file__).with_name("relay.py")


class Machine:
    def __init__(
        self, image: Path, ports: Sequence[int], core: str, memory_mib: int, ssh_port: int | None
    ) -> None:
        self.image, self.log, self.boots = image, image.with_suffix(".console"), 0
        network = ["user", "id=wired", "restrict=on", "ipv6=off"]
        for port in ports:  # by a command, since only then does each connection get one of its own
            relay = shlex.join([sys.executable, "-IS", str(RELAY), str(port)]).replace(",", ",,")
            network.append(f"guestfwd=tcp:{FLEET_ADDRESS}:{port}-cmd:{relay}")
        if ssh_port:
            network.append(f"hostfwd=tcp:127.0.0.1:{ssh_port}-10.0.2.15:22")
        self._command = [
            *("qemu-system-aarch64", "-machine", "virt", "-cpu", core, "-m", str(memory_mib)),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-drive", f"file={image.name},format=raw,if=none,id=card,cache=unsafe"),
            *("-device", "nvme,drive=card,serial=card", "-device", "virtio-rng-pci"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=wired,romfile="),
        ]
        self._process: subprocess.Popen[bytes] | None = None

    def power_on(self) -> None:
        """As the firmware does, it reads the kernel and its command line from the boot partition."""
        boot, kernel = boot_partition(self.image), self.image.with_suffix(".kernel")
        kernel.write_bytes(boot.read("kernel8.img"))
        line = boot.read("cmdline.txt").decode().partition("\n")[0]
        line = line.replace("console=serial0", "console=ttyAMA0").replace(" console=tty1", "")
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [
                    *self._command,
                    "-kernel",
                    kernel.name,
                    "-append",
                    f"systemd.journald.forward_to_console {line}",
                ],
                cwd=self.image.parent,
                stdin=subprocess.DEVNULL,  # nobody types
                stdout=log,
                stderr=log,
            )
        self.boots += 1

    def cut_power(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def console(self) -> str:
        return self.log.read_text(errors="replace")

    def observations(self) -> dict[str, str]:
        """What the image's observer has printed."""
        return dict(re.findall(r"observed ([\w.]+)=([^\r\n]*)\r?\n", self.console()))

    def run_until(self, condition: Callable[[], object], what: str, limit_s: float) -> None:
        """Starts the board again whenever it reboots."""
        end = time.monotonic() + limit_s
        while not condition():
            status = self._process.poll() if self._process else 0
            if status or self.boots > 4 or time.monotonic() > end:
                raise TimeoutError(f"gave up waiting for {what}. The console ends:\n{self.console()[-4000:]}")
            if status == 0:
                self.power_on()
            time.sleep(1)


@contextlib.contextmanager
def powered(machine: Machine) -> Iterator[Machine]:
    try:
        machine.power_on()
        yield machine
    finally:
        machine.cut_power()
