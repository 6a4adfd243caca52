"""The two kinds of refusal: of what a user gave us, and of what a peer sent."""

import traceback
from pathlib import Path


class InputError(Exception):
    """Bad input from a user. The message names the place and the fix; the command exits with status 2."""


class ProtocolError(Exception):
    """A message that is forged, malformed or out of turn. It is dropped and counted."""


def fault_in(file: Path, error: Exception) -> InputError:
    """For an exception from a user's own Python file: names the last line of it that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).absolute() == file.absolute()]
    place = f"{file}, line {lines[-1]}" if lines else str(file)
    return InputError(f"{place}: {type(error).__name__}: {error}. Mend the file and run again")
