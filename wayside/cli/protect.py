"""`wayside protect`: writes a trace with the lightest protection that is enough, or refuses."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import Overrides

REFUSED = 3  # the exit status
MOST_SHARED = 20_000  # points at a time


def protect(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="The check-ins to be shared.")],
    past: Annotated[
        list[Path], typer.Option(metavar="PATH", help="The person's earlier check-ins. May be repeated.")
    ],
    places: Annotated[Path, typer.Option(metavar="FILE", help="The public list of places.")],
    people: Annotated[int, typer.Option(min=2, help="How many people the receiver has to choose from.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CSV file to write. Without it, only assess.")
    ] = None,
    crowd: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model of the task places, for how busy each is.")
    ] = None,
    most_risk: Annotated[float, typer.Option(min=0, max=1, help="The highest estimate to accept.")] = 0.1,
    least_utility: Annotated[float, typer.Option(min=0, max=1, help="Refuse what keeps less use.")] = 0.1,
    person: Annotated[str | None, typer.Option(help="Whose, if the files hold several people.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    overrides: Overrides = None,
) -> None:
    """Estimate the risk that a trace is re-identified, and protect it before it is shared."""
    import numpy as np

    from edge_agent.intake.checkins.listed import read_catalogue
    from edge_agent.protection.files import Reading, as_csv, decoys_from, read_trace
    from edge_agent.protection.protections import secret_uniform, telling_points
    from edge_agent.protection.verdict import assess, lightest
    from fleet_core.errors import InputError
    from fleet_core.settings import load_settings
    from fleet_core.storage import write_durably

    if out and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"{out}: give --out a new file's name, in a folder that exists")
    settings = load_settings(Reading, None, overrides or (), {"data.catalogue": str(places)}).data
    shared, known = read_trace([trace], settings, person, MOST_SHARED), read_trace(past, settings, person)
    for note in dict.fromkeys(shared.notes + known.notes):
        print(note, file=sys.stderr)
    rng = np.random.default_rng(0)  # so that asking again cannot turn a refusal into a pass
    assessed = assess(
        shared.points, known.points, decoys_from(read_catalogue(settings), crowd, rng), people, rng
    )
    chosen = lightest(assessed, most_risk, least_utility)
    if chosen and out:
        telling = telling_points(shared.points, known.points)
        try:
            write_durably(
                out, as_csv(shared, chosen.protection.apply(shared.points, telling, secret_uniform))
            )
        except OSError as error:
            raise InputError(f"{out}: {error.strerror}. Choose another place") from None
    if as_json:
        rows = [{"name": one.protection.name, "risk": one.risk, "utility": one.utility} for one in assessed]
        print(json.dumps({"format": 1, "chosen": chosen and chosen.protection.name, "protections": rows}))
    else:
        print(f"{'Protection':16}{'Risk':>6}{'Utility':>9}")
        for one in assessed:
            print(f"{one.protection.name:16}{one.risk:6.2f}{one.utility:9.2f}{'  chosen' * (one is chosen)}")
        print("Risk is an estimate against a re-identifier that compares heat maps. It is no guarantee.")
        if chosen and out:
            print(f"Wrote {out}.")
    if not chosen:
        print(
            f"Refused: no protection has a risk of at most {most_risk:g} and a utility of at least "
            f"{least_utility:g}. Nothing was written.",
            file=sys.stderr,
        )
        raise typer.Exit(REFUSED)
