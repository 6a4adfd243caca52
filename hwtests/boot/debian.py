"""Builds a stand-in for Raspberry Pi OS from Debian's arm64 packages. Run as root; the result is cached.

The packages are only unpacked, so no ARM program runs here, and what their install scripts would have done is
done by `_configure`. The image has no pip and no compiler. Its kernel has ext4 and NVMe built in, and so
needs no initramfs.
"""

import gzip
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hwtests.boot import disk

CACHE = (Path(__file__).parents[2] / "build/boot").resolve()  # systemctl --root fails behind a link
TOOLS = ("mmdebstrap", "mformat", "mke2fs", "depmod", "systemd-sysusers", "qemu-system-aarch64")
BOOT_MIB, ROOT_MIB = 512, 2048
PACKAGES = (
    "base-files,base-passwd,bash,dash,coreutils,sed,grep,tar,util-linux,mount,libc-bin,libstdc++6,tzdata,netbase,"
    "systemd,systemd-sysv,udev,dbus,kmod,python3,openssh-server,sudo,linux-image-cloud-arm64"
)
CLOUD_INIT = ",cloud-init,passwd,iproute2,hostname"
OVERLAY = Path(__file__).with_name("overlay")  # files to add, as they lie in the image
_MERGE_USR = 'for d in bin sbin lib; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1/$d"; done'
_PAM = {
    "auth": "pam_deny.so",
    "account": "pam_permit.so",
    "password": "pam_deny.so",
    "session": "pam_permit.so",
}


def base_image(release: str) -> Path:
    """Of "bookworm" or "trixie"."""
    sources = [Path(__file__), Path(disk.__file__), *sorted(filter(Path.is_file, OVERLAY.rglob("*")))]
    image = CACHE / f"{release}-{_digest(b''.join(map(Path.read_bytes, sources)))}.img"
    if not image.exists():
        packages = _unpacked_packages(release)
        for stale in CACHE.glob(f"{release}-*.img"):
            stale.unlink()
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            root, draft = Path(scratch) / "root", Path(scratch) / "disk.img"
            _run("cp", "-a", packages, root)
            _configure(root, release)
            kernel = gzip.compress(next(root.glob("boot/vmlinuz-*")).read_bytes(), 1)
            disk.write_disk(draft, disk.stock_files(release, kernel), BOOT_MIB, ROOT_MIB, root)
            draft.rename(image)
    return image


def _unpacked_packages(release: str) -> Path:
    names = PACKAGES + CLOUD_INIT * (release == "trixie")
    folder = CACHE / f"{release}-packages-{_digest(names.encode())}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            options = [
                "--variant=extract",
                "--architectures=arm64",
                "--skip=check/qemu",
                f"--include={names}",
            ]
            _run("mmdebstrap", *options, f"--setup-hook={_MERGE_USR}", release, f"{scratch}/root", _mirror())
            Path(scratch, "root").rename(folder)
    return folder


def _mirror() -> str:
    """The one that this machine's apt uses."""
    if mirrors := _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split():
        return mirrors[0]
    raise RuntimeError("apt knows no Debian mirror. Run `apt-get update`, on a Debian machine")


def _configure(root: Path, release: str) -> None:
    etc = root / "etc"
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", etc / name)
    shutil.copy(root / "usr/share/libc-bin/nsswitch.conf", etc)
    for kind, module in (_PAM | {"session-noninteractive": _PAM["session"]}).items():
        (etc / f"pam.d/common-{kind}").write_text(f"{kind.partition('-')[0]} required {module}\n")
    shutil.copytree(OVERLAY, root, dirs_exist_ok=True)
    (root / "boot/firmware").mkdir()
    (root / "home/pi").mkdir(parents=True)
    partition = f"PARTUUID={disk.DISK_ID:08x}"
    (etc / "fstab").write_text(
        f"{partition}-01 /boot/firmware vfat defaults 0 0\n{partition}-02 / ext4 defaults,noatime 0 0\n"
    )
    (etc / "machine-id").touch()
    (etc / "resolv.conf").write_text("")
    _run("systemd-sysusers", f"--root={root}")
    _run("depmod", "-b", root, next((root / "usr/lib/modules").iterdir()).name)
    units = ["systemd-networkd.service", "observer.service", "login.service"]
    if release == "trixie":
        authorities = sorted(
            root.glob("usr/share/ca-certificates/*/*.crt")
        )  # cloud-init loads them as it starts
        (etc / "ssl/certs").mkdir(parents=True, exist_ok=True)
        (etc / "ssl/certs/ca-certificates.crt").write_bytes(b"\n".join(map(Path.read_bytes, authorities)))
        (root / "usr/bin/nc").symlink_to("nc.openbsd")  # by which its units start each stage
        units += [path.name for path in root.glob("usr/lib/systemd/system/cloud-*.service")]
    _run("env", "SYSTEMCTL_SKIP_SYSV=1", "systemctl", f"--root={root}", "enable", *units)
    _run("systemctl", f"--root={root}", "mask", "systemd-networkd-wait-online.service", "getty.target")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(base_image(wanted))
