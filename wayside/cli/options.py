"""Options that several subcommands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
FLEET = Path("fleet")
FleetFolder = Annotated[
    Path, typer.Option("--fleet", metavar="DIR", envvar="WAYSIDE_FLEET", help="The fleet's folder.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class ManyValues(TyperCommand):
    """Lets one option take all the words after it, as a shell's wildcard leaves them."""

    many: str

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            if spelled[-2:-1] == [self.many] and not word.startswith("-") and not word.endswith(".toml"):
                spelled.append(self.many)
            spelled.append(word)
        return super().parse_args(ctx, spelled)
