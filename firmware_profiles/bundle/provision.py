"""Sets a board up from the kit that this file lies in. It runs on the board, on the standard library alone.

    provision.py probe     prints what the board is, as JSON
    provision.py arm       has systemd install the kit, at this boot or the next
    provision.py install   installs the kit, and erases it. Safe to repeat after a power cut
    provision.py enrol     trades the waiting token for a certificate, and erases the token

With `--root DIR` everything goes under DIR, belongs to the caller, and no service is started.
"""

from __future__ import annotations  # `probe` must run on a Python that is too old, to say so

import argparse
import contextlib
import hashlib
import json
import os
import platform
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

FORMAT = 1
USER = "wayside"
INDEX, BUNDLE, TOKEN, SCRIPT, ERROR = "kit.json", "bundle.pyz", "token", "provision.py", "error.txt"
AUTHORITY, LIMITS = "authority.pem", "limits.conf"
AGENT_UNIT, INSTALL_UNIT = "wayside-agent.service", "wayside-install.service"
PROGRAMS, STATE, SETTINGS, UNITS = "opt/wayside", "var/lib/wayside", "etc/wayside", "etc/systemd/system"
CREDENTIALS = "credentials.pem"
LAUNCHER = "lib/edge_agent/updater/launcher.py"
SYSTEM = Path("/")


class Refusal(Exception):
    """The message says what is wrong, and the fix."""


def probe(root: Path) -> dict[str, object]:
    def text(path: Path) -> str:
        return path.read_text(errors="replace") if path.exists() else ""

    membership = json.loads(text(root / STATE / CREDENTIALS).partition("\n")[0] or "{}")
    return {
        "machine": platform.machine() if sys.maxsize > 1 << 32 else "32-bit",
        "model": text(Path("/proc/device-tree/model")),
        "python": "{}.{}".format(*sys.version_info),
        "systemd": Path("/run/systemd/system").is_dir(),
        "authority": text(root / SETTINGS / AUTHORITY),
        "name": membership.get("grant", {}).get("name"),
    }


def arm(kit: Path, root: Path) -> None:
    """The first-boot hooks run once and have no network, so all that they do is leave a unit that can retry."""
    _write(root / UNITS / INSTALL_UNIT, (kit / INSTALL_UNIT).read_bytes())
    _systemctl(root, "enable", INSTALL_UNIT)
    os.sync()


def install(kit: Path, root: Path) -> None:
    index = json.loads((kit / INDEX).read_text())
    if index["format"] != FORMAT:
        raise Refusal(f"{kit}: written by another Wayside. Write it again")
    for name, digest in index["files"].items():
        with (kit / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                raise Refusal(f"{kit / name}: damaged. Write the card again, or try another card")
    # Unpacked where only root can write, and before the running agent is touched.
    staged = root / PROGRAMS / ".staged"
    _run(sys.executable, "-I", str(kit / BUNDLE), str(staged))
    if root == SYSTEM:
        _add_user()
    if (root / UNITS / AGENT_UNIT).exists():
        _systemctl(root, "stop", AGENT_UNIT)
    _write(root / PROGRAMS / "launcher.py", (staged / LAUNCHER).read_bytes())
    _write(root / PROGRAMS / SCRIPT, (kit / SCRIPT).read_bytes())
    _replace_slots(staged, kit / BUNDLE, root)
    for name in index["settings"]:
        if name not in index["defaults"] or not (root / SETTINGS / name).exists():
            _write(root / SETTINGS / name, (kit / name).read_bytes())
    _take_token(kit, root)
    _write(root / UNITS / f"{AGENT_UNIT}.d" / LIMITS, (kit / LIMITS).read_bytes())
    _write(root / UNITS / AGENT_UNIT, (kit / AGENT_UNIT).read_bytes())
    _systemctl(root, "enable", AGENT_UNIT)
    os.sync()
    (kit / INDEX).unlink()
    shutil.rmtree(kit)
    os.sync()


def enrol(root: Path) -> None:
    token = root / STATE / TOKEN
    if not token.exists():
        return
    if not (root / STATE / CREDENTIALS).exists():  # or the power failed just after it enrolled
        command = [str(root / PROGRAMS / "slots/a/bin/wayside"), "agent", "enroll", "-"]
        with token.open("rb") as file:
            if subprocess.run([*command, "--state", str(root / STATE)], stdin=file, check=False).returncode:
                sys.exit(2)  # it has said why
    _erase(token)


def _add_user() -> None:
    _write(Path("/etc/sysusers.d/wayside.conf"), f'u {USER} - "Wayside" /{STATE}\n'.encode())
    _run("systemd-sysusers", "/etc/sysusers.d/wayside.conf")


def _replace_slots(staged: Path, bundle: Path, root: Path) -> None:
    slots, fresh = root / PROGRAMS / "slots", root / PROGRAMS / ".slots"
    shutil.rmtree(fresh, ignore_errors=True)
    fresh.mkdir()
    staged.rename(fresh / "a")
    (fresh / "bundles").mkdir()
    shutil.copyfile(bundle, fresh / "bundles" / BUNDLE)  # so that an update fetches only what differs
    for path in [*fresh.rglob("*"), fresh]:
        _hand_over(path, root)
    if slots.exists():
        shutil.rmtree(slots)
    fresh.rename(slots)


def _take_token(kit: Path, root: Path) -> None:
    """Off the boot partition, which every user can read. A new token means a new identity; the rest stays."""
    state = root / STATE
    state.parent.mkdir(parents=True, exist_ok=True)
    state.mkdir(mode=0o700, exist_ok=True)
    _hand_over(state, root)
    if not (kit / TOKEN).exists():
        return
    if token := (kit / TOKEN).read_bytes().strip(b"\0"):
        (state / CREDENTIALS).unlink(missing_ok=True)
        _write(state / TOKEN, token, 0o600)
        _hand_over(state / TOKEN, root)
        os.sync()
    _erase(kit / TOKEN)


def _hand_over(path: Path, root: Path) -> None:
    if root == SYSTEM:
        user = pwd.getpwnam(USER)
        os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def _write(path: Path, data: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _erase(path: Path) -> None:
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
        file.flush()
        os.fsync(file.fileno())
    path.unlink()


def _systemctl(root: Path, *words: str) -> None:
    if root == SYSTEM:
        _run("systemctl", *words)


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        said = done.stderr.strip().removeprefix("wayside: ")
        raise Refusal(said or f"{' '.join(command[:3])} ended with status {done.returncode}")


def _carry_out(step: str, root: Path, enrol_now: bool) -> None:
    if step == "probe":
        print(json.dumps(probe(root)))
    elif step == "enrol":
        enrol(root)
    elif step == "arm":
        arm(Path(__file__).parent, root)
    else:
        install(Path(__file__).parent, root)
        try:
            if enrol_now and root == SYSTEM:
                script = str(root / PROGRAMS / SCRIPT)
                _run("runuser", "-u", USER, "--", sys.executable, "-I", script, "enrol")
            elif enrol_now:
                enrol(root)
        finally:
            _systemctl(root, "start", "--no-block", AGENT_UNIT)


def main() -> None:
    parser = argparse.ArgumentParser(description="Set this board up as a Wayside device.")
    parser.add_argument("step", choices=("probe", "arm", "install", "enrol"))
    parser.add_argument("--root", type=Path, default=SYSTEM)
    parser.add_argument("--enrol-now", action="store_true", help="do not leave it to the service")
    given = parser.parse_args()
    os.umask(0o022)
    os.chdir(SYSTEM)
    try:
        _carry_out(given.step, given.root, given.enrol_now)
    except (Refusal, OSError, ValueError, KeyError) as error:
        print(f"wayside: {error}", file=sys.stderr)
        if given.step == "install":  # a board with no screen tells whoever puts its card in a laptop
            with contextlib.suppress(OSError):
                Path(__file__).with_name(ERROR).write_text(f"{error}\n")
        sys.exit(2)


if __name__ == "__main__":
    main()
