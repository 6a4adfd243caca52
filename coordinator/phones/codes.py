"""Codes that each give one phone a place. The coordinator knows its own without keeping a list."""

import base64
import hmac
import re
import secrets

from coordinator.home import folder

SERIAL_BYTES, SEAL_BYTES = 7, 8
_LOOK_ALIKES = str.maketrans("018", "OIB")


def new_code(home: folder.Home) -> str:
    """Six groups of four letters and digits."""
    text = base64.b32encode(_sealed(home, secrets.token_bytes(SERIAL_BYTES))).decode()
    return "-".join(re.findall("....", text))


def read_code(home: folder.Home, typed: str) -> bytes | None:
    """The same bytes however it was typed. None unless it is one of this fleet's."""
    text = re.sub(r"[\W_]", "", typed).upper().translate(_LOOK_ALIKES)
    if not re.fullmatch("[A-Z2-7]{24}", text):
        return None
    code = base64.b32decode(text)
    return code if hmac.compare_digest(code, _sealed(home, code[:SERIAL_BYTES])) else None


def _sealed(home: folder.Home, serial: bytes) -> bytes:
    key = home.read(folder.SIGNING_KEY).strip().encode()
    return serial + hmac.digest(key, b"phone code" + serial, "sha256")[:SEAL_BYTES]
