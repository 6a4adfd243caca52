"""A bundle's installer and its agent in miniature, around the real updater. It can also cut the power.

POWER_CUT holds "WHEN NAME N": all of the board's processes are killed before or after the Nth call of NAME.
"""

import os
import signal
import socket
import sys
import time
import zipfile
from pathlib import Path


def cut_power_in(owner, name, label):
    when, wanted, count = os.environ.get("POWER_CUT", "- - 0").split()
    if wanted != label:
        return
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def cutting(*arguments):
        due = next(calls) == int(count)
        if due and when == "before":
            os.killpg(0, signal.SIGKILL)
        result = real(*arguments)
        if due:
            os.killpg(0, signal.SIGKILL)
        return result

    setattr(owner, name, cutting)


def install(bundle, slot):
    cut_power_in(zipfile.ZipFile, "extract", "unpack")
    with zipfile.ZipFile(bundle) as archive:
        (slot / "bin").mkdir(parents=True)
        (slot / "bin/wayside").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{slot}/__main__.py" "$@"\n')
        (slot / "bin/wayside").chmod(0o755)
        for name in ("behaviour", "__main__.py", "bundle.json"):
            archive.extract(name, slot)
    if (slot / "behaviour").read_text() == "does-not-install":
        sys.exit("the kernels do not load")
    if (slot / "behaviour").read_text() == "has-no-command":
        (slot / "bin/wayside").unlink()


def agent(slot, state, behaviour):
    import json

    if behaviour == "crashes" or (slot / "rotten").exists():
        sys.exit(1)
    if behaviour == "never-ready":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(1000)
    link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    link.connect("\0" + os.environ["NOTIFY_SOCKET"][1:])
    (state / "serving").write_text(
        f"{os.getpid()} {json.loads((slot / 'bundle.json').read_text())['version']}"
    )
    link.send(b"READY=1")
    if behaviour == "crashes-when-ready":
        os.kill(os.getpid(), signal.SIGKILL)
    while True:
        time.sleep(0.1)
        if behaviour != "hangs":
            link.send(b"WATCHDOG=1" + b"\nX_WAYSIDE_LINKED=1" * (behaviour != "never-connects"))


def updater(behaviour, root, state, settings):
    if behaviour == "cannot-update":
        sys.exit(1)
    from edge_agent.updater import check, line, slots
    from firmware_profiles import load_profile

    cut_power_in(check, "verify", "verify")
    cut_power_in(check, "download", "download")
    cut_power_in(line.Line, "piece", "piece")
    cut_power_in(slots.Slots, "_run_installer", "installer")
    cut_power_in(slots.Slots, "begin_trial", "stage")
    sys.exit(not check.check(root, state, settings, load_profile))


def launch():
    sys.path.insert(0, sys.argv[sys.argv.index("--root") + 1])
    import launcher

    cut_power_in(launcher.Boot, "save", "store")
    cut_power_in(Path, "replace", "rename")
    launcher.main()


if __name__ == "__main__":
    here, word = Path(sys.argv[0]), sys.argv[1]
    if word == "--root":
        launch()
    elif word == "agent":
        agent(here.parent, Path(sys.argv[-1]), here.with_name("behaviour").read_text())
    elif word == "update":
        updater(here.with_name("behaviour").read_text(), *map(Path, sys.argv[4::2]))
    else:
        install(here, Path(word))
