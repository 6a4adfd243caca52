"""What the store needs of a database. Statements are written for SQLite, in the part that PostgreSQL shares."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

Access = Literal["read", "write"]


class StoreUnwritable(Exception):
    """The disk is full or failing, or the server is away. The transaction may be tried again."""


class Engine(Protocol):
    name: str  # for messages, with no secret in it

    def run(self, statement: str, values: Sequence[object] = ()) -> list[dict[str, Any]]: ...

    def begin(self, access: Access) -> None:
        """A transaction that reads sees one moment throughout, and holds up no writer."""

    def rollback(self) -> None:
        """Does nothing after a commit."""

    def version(self) -> int:
        """How many migrations it has had."""

    def migrate(self, script: str, version: int) -> None:
        """The whole script, or none of it."""

    def close(self) -> None: ...
