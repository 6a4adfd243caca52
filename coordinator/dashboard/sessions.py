"""Signed-in browsers. A cookie is a random number that stands for a token, so no browser keeps the token."""

import contextlib
import hmac
import secrets
import time
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec

from fleet_core.storage import write_durably

LIFE_S = 14 * 86_400
MOST_SESSIONS = 256  # then the oldest is signed out


class Sessions:
    """They outlast a restart. Only digests keyed by the token are stored, so replacing it ends its sessions."""

    def __init__(self, path: Path, tokens: Collection[bytes], clock: Callable[[], float] = time.time) -> None:
        self._path, self._tokens, self._clock = path, tokens, clock
        self._expires_at: dict[str, float] = {}
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):  # then all sign in again
            self._expires_at = msgspec.json.decode(path.read_bytes(), type=dict[str, float])

    def begin(self, token: str) -> str:
        cookie = secrets.token_urlsafe(32)
        self._expires_at[_digest(token.encode(), cookie)] = self._clock() + LIFE_S
        self._expires_at = dict(list(self._expires_at.items())[-MOST_SESSIONS:])
        self._save()
        return cookie

    def token_for(self, cookie: str) -> str | None:
        for token in self._tokens:
            if self._clock() < self._expires_at.get(_digest(token, cookie), 0):
                return token.decode()
        return None

    def end(self, cookie: str) -> None:
        if token := self.token_for(cookie):
            del self._expires_at[_digest(token.encode(), cookie)]
            self._save()

    def _save(self) -> None:
        """A full disk must neither lock the operator out nor let a restart undo a sign-out."""
        try:
            write_durably(self._path, msgspec.json.encode(self._expires_at))
        except OSError:
            with contextlib.suppress(OSError):
                self._path.unlink()


def _digest(token: bytes, cookie: str) -> str:
    return hmac.new(token, cookie.encode(), "sha256").hexdigest()
