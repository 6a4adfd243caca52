"""Fetches what the operator named: a file, or an HTTP address."""

import http.client
import time
import tomllib
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from fleet_core.errors import InputError

MOST_BYTES = 64 << 20
TIMEOUT_S = 10.0
Headers = Mapping[str, Mapping[str, str]]


def is_address(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def name_of(source: str) -> str:
    """For messages. An address's query and user are left out, since they may hold a key."""
    if not is_address(source):
        return source
    scheme, _, rest = source.partition("?")[0].partition("//")
    return f"{scheme}//{rest.rpartition('@')[2]}"


def read_headers(path: str | None) -> Headers:
    try:
        text = fetch(path).decode("utf-8-sig") if path else ""
        return msgspec.convert(tomllib.loads(text), dict[str, dict[str, str]])
    except (ValueError, RecursionError):
        raise InputError(
            f'{path}: not a table of headers. Write ["HOST"], and under it lines like x-api-key = "KEY"'
        ) from None


def fetch(source: str, headers: Headers | None = None) -> bytes:
    try:
        if is_address(source):
            data = _download(source, headers or {})
        else:
            with Path(source).open("rb") as file:
                data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name_of(source)}: {error.strerror or error}. Check it") from None
    except (ValueError, http.client.HTTPException) as error:
        raise InputError(f"{name_of(source)}: no usable answer ({type(error).__name__}). Check it") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{name_of(source)}: over {MOST_BYTES >> 20} MiB. Give a smaller one")
    return data


def _download(address: str, headers: Headers) -> bytes:
    request = urllib.request.Request(address, headers={"User-Agent": "wayside"})
    for name, value in headers.get(urlsplit(address).netloc, {}).items():
        request.add_unredirected_header(name, value)  # a key goes to its own host and no other
    data, deadline = bytearray(), time.monotonic() + 3 * TIMEOUT_S
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
        while len(data) <= MOST_BYTES and (chunk := response.read1(1 << 16)):
            data += chunk
            if time.monotonic() > deadline:
                raise TimeoutError("too slow")
        if response.length and len(data) <= MOST_BYTES:
            raise http.client.IncompleteRead(b"")
    return bytes(data)
