"""`wayside bundle`: builds the file that installs the agent offline."""

from pathlib import Path
from typing import Annotated

import typer


def bundle(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="A board profile's name or file.")],
    python: Annotated[str, typer.Option(help="The board's: 3.11 on Bookworm, 3.13 on Trixie.")] = "3.11",
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("dist"),
    version: Annotated[str | None, typer.Option(help="Names the release.  [default: this Wayside's]")] = None,
    additions: Annotated[
        list[str] | None,
        typer.Option(
            "--with", metavar="WHEEL|EXTRA", help="A task's plug-in, or its extra. May be repeated."
        ),
    ] = None,
) -> None:
    """Pack the agent and all it needs into one file, for a board with no compiler and no package index."""
    from firmware_profiles import load_profile
    from firmware_profiles.bundle.build import build_bundle

    print(build_bundle(load_profile(profile), python, out, version, additions or ()))
