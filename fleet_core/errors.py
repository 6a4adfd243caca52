"""The two kinds of refusal: of what a user gave us, and of what a peer sent."""


class InputError(Exception):
    """Bad input from a user. The message names the place and the fix; the command exits with status 2."""


class ProtocolError(Exception):
    """A message that is forged, malformed or out of turn. It is dropped and counted."""
