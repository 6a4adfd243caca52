"""How a phone is told from a board, and which jobs phones may be offered."""

import hashlib
import re

from fleet_core.errors import InputError
from fleet_core.job.spec import Job

PHONES = "phones"  # the tag of every phone. Only a job that names it is offered to them
TASK = "choice"
_NAME = re.compile(r"phone-[0-9a-f]{24}")


def is_phone(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def phone_name(credential: bytes) -> str:
    """From its key or its code, so that neither can hold two places, or come back once revoked."""
    return f"phone-{hashlib.sha256(credential).hexdigest()[:24]}"


def check_fit_for_phones(job: Job) -> None:
    """Each phone checks the task and the privacy again. Here the operator hears of it at once."""
    privacy = job.privacy
    if job.task != TASK:
        raise InputError(f"phones train the task {TASK} only. Leave out the tag {PHONES}")
    if privacy.mode != "private" or not privacy.noised or privacy.unit != "device":
        raise InputError(
            "phones join only jobs with privacy.mode = private, privacy.unit = device and a finite "
            f"privacy.epsilon. Set those, or leave out the tag {PHONES}"
        )
    if job.participation.least_devices is None:
        raise InputError(
            "say how many phones a round waits for, as in --set participation.least_devices=200. "
            f"With the tag {PHONES} there is no default: the first three to open the app would use up every round"
        )
