"""Small stand-ins: a disk image with Raspberry Pi OS's boot files, and a bundle with a toy agent in it."""

import gzip
import platform
import sys
import zipfile

from msgspec.structs import replace

from firmware_profiles import load_profile
from firmware_profiles.bundle.build import pack
from hwtests.boot.disk import stock_files, write_disk

PYTHON = "{}.{}".format(*sys.version_info)
HERE = replace(load_profile("pi4"), architecture=platform.machine())
# As Raspberry Pi OS's kernels give them.
BANNERS = {
    "bookworm": b"Linux version 6.6.31+rpt-rpi-v8 (x@y) (gcc-12 (Debian 12.2.0-14) 12.2.0, GNU ld",
    "trixie": b"Linux version 6.12.47+rpt-rpi-v8 (x@y) (aarch64-linux-gnu-gcc-14 (Debian 14.2.0-19) 14.2.0, GNU ld",
    "bullseye": b"Linux version 6.1.21-v8+ (x@y) (aarch64-linux-gnu-gcc-8 (Ubuntu/Linaro 8.4.0-3ubuntu1) 8.4.0",
}
TOY_AGENT = {
    "wayside/cli/main.py": "import sys\ndef main(): print('toy', *sys.argv[1:])",
    "edge_agent/daemon/footprint.py": "def load_kernels(): open(__file__ + '.compiled', 'w').close()",
    "edge_agent/daemon/start.py": "",
    "edge_agent/daemon/agent.py": "",
    "edge_agent/readings/tail.py": "",
    "edge_agent/updater/launcher.py": "# the launcher",
}


def boot_files(release="bookworm"):
    return stock_files(release, gzip.compress(b"\0Linux version %s\0" + BANNERS[release]))


def make_image(path, files=None, boot_mib=8):
    draft = path.with_name("draft")
    write_disk(draft, boot_files() if files is None else files, boot_mib, 2)
    with draft.open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"root")
    return draft.rename(path)


def make_bundle(folder, files=TOY_AGENT, profile=HERE, python=PYTHON, tag="py3-none-any"):
    wheel, bundle = folder / f"toy-1-{tag}.whl", folder / f"toy-{profile.architecture}-{python}.pyz"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    pack([wheel], profile, python, "1", bundle)
    return bundle


def disk_entry(path, size):
    """A file, and what lsblk would say of it if it were a card."""
    path.write_bytes(b"\xff" * size)
    entry = {"path": str(path), "type": "disk", "size": size, "model": "Reader", "serial": "1"}
    return entry | {"rm": True, "hotplug": False, "ro": False, "mountpoints": [None]}
