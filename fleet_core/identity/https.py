"""Calls the coordinator's HTTPS API, trusting the fleet's authority and no other."""

import http.client
import ssl
from dataclasses import dataclass
from typing import TypeVar, cast

import msgspec

from fleet_core.errors import InputError

T = TypeVar("T")


class Problem(msgspec.Struct, frozen=True):
    """The body of every refusal."""

    error: str


class Unreachable(InputError):
    """No answer came, or one that says to come back later. The same call may succeed then."""


def trusting(authority_pem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=authority_pem)
    return context


@dataclass(frozen=True)
class Remote:
    host: str
    port: int
    tls: ssl.SSLContext
    bearer: str | None = None
    timeout_s: float = 30.0
    most_bytes: int = 1 << 16

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        """Raises InputError with the coordinator's own words if it refuses. Bytes go and come as they are."""
        place = f"{self.host}:{self.port}"
        try:
            sent = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
            status, data = self._exchange(method, path, sent)
        except ssl.SSLCertVerificationError as error:
            raise InputError(
                f"{place}: not this fleet's coordinator ({error.verify_message}). Check the address and the date"
            ) from None
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise Unreachable(
                f"{place}: no answer ({error}). Check that `wayside coordinator run` is running and the port open"
            ) from None
        try:
            if status < 300:
                return (
                    cast(T, data) if answer is bytes else msgspec.json.decode(data, type=answer, strict=False)
                )
            problem = msgspec.json.decode(data, type=Problem).error
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            raise Unreachable(f"{place}: the answer (HTTP {status}) is not a coordinator's") from None
        raise (Unreachable if status == 429 or status >= 500 else InputError)(problem)

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json"}
        if self.bearer:
            headers["Authorization"] = f"Bearer {self.bearer}"
        connection = http.client.HTTPSConnection(
            self.host, self.port, timeout=self.timeout_s, context=self.tls
        )
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(self.most_bytes)
        finally:
            connection.close()
