"""Has Raspberry Pi OS start our installer at first boot, by the two means that Raspberry Pi Imager uses.

Bookworm runs the script that `systemd.run=` names in cmdline.txt. Trixie has cloud-init read user-data. Whatever
Imager or the user has already put in those files stays.
"""

import re
from collections.abc import Mapping

import yaml

from firmware_profiles.bundle.provision import INDEX, INSTALL_UNIT, SCRIPT
from fleet_core.errors import InputError

FOLDER = "wayside"
CMDLINE, USER_DATA, IMAGER_SCRIPT = "cmdline.txt", "user-data", "firstrun.sh"
META_DATA = "meta-data"  # only images that have cloud-init come with it
READS = (CMDLINE, USER_DATA, META_DATA, IMAGER_SCRIPT)

_KIT = f"/boot/firmware/{FOLDER}"
_ARM = f"/usr/bin/python3 -I {_KIT}/{SCRIPT} arm"
_RUN = f"systemd.run={_KIT}/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
_SCRIPT = f"""#!/bin/sh
{_ARM}
sed -i 's| {_RUN}||' /boot/firmware/{CMDLINE}
sync
"""
# Not runcmd, which comes after multi-user.target: a prompt for a first user must not hold the install up.
_BOOT_COMMAND = f"if [ -e {_KIT}/{INDEX} ]; then {_ARM} && systemctl start --no-block {INSTALL_UNIT}; fi"
_MEMORY_LIMITS = "cgroup_enable=memory"  # a Pi's kernel leaves them off


def hook_files(held: Mapping[str, bytes], label: str) -> dict[str, bytes]:
    """What to write, in order, given those of `READS` that the partition has. Doing it twice changes nothing."""
    texts = {name: _text(data, f"{label}: {name}") for name, data in held.items()}
    words = " ".join(texts[CMDLINE].strip().partition("\n")[0].split()).replace(f" {_RUN}", "").split()
    if not any(word.startswith("root=") for word in words):
        raise InputError(f"{label}: {CMDLINE} has no root= on its first line. Start from a fresh image")
    if _MEMORY_LIMITS not in words:
        words.insert(0, _MEMORY_LIMITS)  # Imager's script cuts the line's end off
    scripts = [word for word in words if word.startswith("systemd.run=")]
    if scripts:
        # Into its script, not beside it: the initramfs rewrites every /boot/ in a cmdline.txt that names it.
        if IMAGER_SCRIPT not in texts or not re.search(r"=/boot(/firmware)?/firstrun\.sh$", scripts[0]):
            raise InputError(
                f"{label}: {CMDLINE} already has {scripts[0]}. Remove that, or boot the card once"
            )
        files = {IMAGER_SCRIPT: _with_arming(texts[IMAGER_SCRIPT])}
    elif META_DATA in texts and "resize" in words:  # which the first boot removes; cloud-init reads only then
        files = {USER_DATA: _with_boot_command(texts.get(USER_DATA, ""), f"{label}: {USER_DATA}")}
    else:
        files = {f"{FOLDER}/firstrun.sh": _SCRIPT}
        words.append(_RUN)
    return {name: text.encode() for name, text in (files | {CMDLINE: " ".join(words) + "\n"}).items()}


def _with_arming(script: str) -> str:
    first, _, rest = script.partition("\n")
    return script if _ARM in script else f"{first}\n{_ARM}\n{rest}"


def _with_boot_command(text: str, place: str) -> str:
    fix = "Mend it, or start from a fresh image"
    if text.strip() and not text.lstrip().startswith("#cloud-config"):
        raise InputError(f"{place} does not begin with #cloud-config. {fix}")
    try:
        config = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{place} is not YAML ({' '.join(str(error).split())}). {fix}") from None
    if not isinstance(config, dict) or not isinstance(commands := config.get("bootcmd") or [], list):
        raise InputError(f"{place} must be a table, and its bootcmd a list. {fix}")
    if _BOOT_COMMAND in commands:
        return text
    if not config:  # as shipped, it is all comments, which are worth keeping
        added = yaml.safe_dump({"bootcmd": [_BOOT_COMMAND]}, width=1000)
        comments = [line for line in text.splitlines() if line.startswith("#")] or ["#cloud-config"]
        return "\n".join([*comments, added])
    config["bootcmd"] = [*commands, _BOOT_COMMAND]
    return "#cloud-config\n" + yaml.safe_dump(config, sort_keys=False, width=1000)


def _text(data: bytes, place: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{place} is not UTF-8 text. Save it as that") from None
