"""`wayside traces`: generates GPS traces, and turns what was learned from traces into the planner's speeds."""

from pathlib import Path
from typing import Annotated

import typer

from fleet_core.errors import InputError

app = typer.Typer(help="Generate GPS traces, and export road speeds.", no_args_is_help=True)

Map = Annotated[Path, typer.Argument(metavar="MAP", help="An OpenStreetMap extract: .osm.pbf or .osm.")]


@app.command()
def generate(
    osm: Map,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    drivers: Annotated[bool, typer.Option("--drivers", help="Only trips by car, for travel-time.")] = False,
    people: Annotated[int | None, typer.Option(min=1, max=5000, help="Default: 182, or 150 drivers.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write simulated people's trips on a map's streets, in GeoLife's layout."""
    import dataclasses

    from fleet_core.roads.osm import read_roads
    from wayside.simulation.travellers.population import DRIVERS, Population, write_population

    population = DRIVERS if drivers else Population()
    population = dataclasses.replace(population, people=people or population.people)
    try:
        if out.exists() and any(out.iterdir()):
            raise InputError(f"{out}: it holds files already. Name a new folder")
        write_population(read_roads(osm), out, population, seed)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Name another folder") from None
    print(f"Wrote the simulated trips of {population.people} people to {out}")


@app.command()
def speeds(
    osm: Map,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A trained travel-time artifact.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="For the planner's traffic.speeds.")],
) -> None:
    """Write each way's usual speed by direction, kind of day and hour, from the shared travel-time model."""
    from edge_agent.tasks.travel_time.speeds import speeds_table
    from fleet_core.artifact.folder import load_artifact
    from fleet_core.storage import write_durably

    if out.suffix.lower() != ".csv":
        raise InputError(f"{out}: the speeds are a CSV file. End its name with .csv")
    table = speeds_table(load_artifact(model), osm)
    try:
        write_durably(out, table.to_csv(index=False).encode(), 0o644)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Name another file") from None
    print(f"Wrote the speeds of {table['way'].nunique():,} ways to {out}")
