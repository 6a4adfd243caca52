"""Kinds of bad input that the API tells apart."""

import difflib
from collections.abc import Iterable

from fleet_core.errors import InputError


class NotFound(InputError):
    pass


class Forbidden(InputError):
    pass


class Conflict(InputError):
    """The request is sound, but not in the state that things are in."""


class Deferred(InputError):
    """The request is taken, and waits for room on the disk."""


def nearest(word: str, known: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {close[0]!r}?" if close else otherwise
