"""`simulate --task map-matching`: from a map, or from operators' own files, to a matcher and a report."""

import itertools
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from coordinator.home.settings import NAME, NAME_RULE
from edge_agent.tasks.map_matching.definition import MatchingData
from edge_agent.tasks.map_matching.folder import Study, operator_folders, read_study
from edge_agent.tasks.map_matching.holdings import reader_for, trained_model
from edge_agent.tasks.map_matching.maps import is_map
from edge_agent.tasks.map_matching.matcher import Matcher, Model
from edge_agent.tasks.map_matching.records import Reader
from edge_agent.tasks.map_matching.scoring import Scores, score
from edge_agent.tasks.map_matching.trips import in_part
from fleet_core.errors import InputError
from fleet_core.vertical.ids import check_region
from wayside.operating.vertical import parties_in
from wayside.report.tasks.map_matching import MatchingReport, Results, compose, write_routes
from wayside.report.tasks.map_matching_parts import LABELS
from wayside.simulation.cellular.comparison import Comparison, scored_trips
from wayside.simulation.cellular.population import Population, write_population
from wayside.simulation.occasion import Occasion
from wayside.simulation.output import staged
from wayside.simulation.settings import Simulation
from wayside.simulation.vertical.parties import Trained, train_parties


@dataclass(frozen=True)
class Setting:
    """The files, read once in this process for the scores and baselines. The parties read their own again."""

    data: MatchingData
    reader: Reader
    study: Study
    paths: Mapping[str, list[Path]]


def run(simulation: Simulation, occasion: Occasion) -> MatchingReport:
    if simulation.devices:
        raise InputError("--devices does not apply to map-matching. Name its parties in data.pairs")
    with tempfile.TemporaryDirectory(prefix="wayside-") as scratch:
        occasion.watch("Reading the data")
        generated = Path(scratch) / "data"
        setting = prepare(simulation.task_data, generated)
        simulation, streets = replace(simulation, data=setting.data), setting.reader.streets
        tests, runs, seeds = scored_trips(setting.study), [], []
        for more in range(simulation.seeds):
            seeded = replace(simulation, seed=(simulation.seed + more) % 2**32)
            runs.append(train_parties(seeded, setting.paths, occasion.watch, occasion.detour))
            occasion.watch("Scoring the test part")
            seeds.append(score(streets, Matcher(streets, model_of(runs[-1])), tests))
        model, held_out = model_of(runs[0]), in_part(setting.study.trips, "validation")
        validation = score(streets, Matcher(streets, model), held_out) if held_out else None
        baselines: dict[str, Scores] = {}
        comparison = Comparison(streets, setting.study, simulation.seed)
        for name in dict.fromkeys(setting.data.compare):
            occasion.watch(f"Baseline: {LABELS[name]}")
            if scores := comparison.run(name):
                baselines[name] = scores
        occasion.watch("Writing the report")
        results = Results(runs[0], streets, tests, seeds, validation, baselines, setting.study.simulated)
        report, page = compose(simulation, results, occasion, setting.reader.notes)
        with staged(occasion.out) as stage:
            model.save(stage / "matcher")
            if generated.exists():
                shutil.copytree(generated, stage / "simulated")
            plan = runs[0].plan
            weights = {"artifact": runs[0].weights[plan.terms.parties.operators[0]]}
            occasion.publish(report, page, plan.artifact, weights, lambda path: write_routes(results, path))
    return report


def model_of(trained: Trained) -> Model:
    plan, operators = trained.plan, trained.plan.terms.parties.operators
    own = {name: trained.weights[name] for name in operators} if plan.terms.encoders == "own" else None
    first = trained.weights[operators[0]]
    return trained_model(plan, first).trained(plan.artifact.manifest, first, own)


def prepare(data: MatchingData, scratch: Path) -> Setting:
    """With only a map, it generates people into `scratch`, the same ones whatever the seed."""
    check_region(data.region)
    paths = [Path(path) for path in data.paths]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path")
    folders, files = [path for path in paths if path.is_dir()], [path for path in paths if not path.is_dir()]
    maps = [*files, *([Path(data.graph)] if data.graph else [])]
    if not maps and len(folders) == 1:
        maps = sorted(file for file in folders[0].iterdir() if is_map(file))
    if len(maps) != 1 or len(folders) > 1:
        raise InputError(
            "give one map, as in --data CITY.osm.pbf. For your own traces add one folder, with routes.csv and "
            "a folder for each operator, as in --data FOLDER CITY.osm.pbf"
        )
    data = replace(data, graph=str(maps[0]))
    reader, folder = reader_for(data, data.region), folders[0] if folders else scratch
    if not folders:
        scratch.mkdir()
        write_population(reader.streets, scratch, _population(data))
    study, operators = read_study(reader, folder), operator_folders(folder)
    for name in operators:
        if not re.fullmatch(NAME, name):
            raise InputError(f"{operators[name]}: an operator's name has {NAME_RULE}. Rename the folder")
    data = _with_cloud(replace(data, pairs=data.pairs or _pairs(study)))
    parties = parties_in(data)
    if set(parties.operators) != set(operators):
        raise InputError(
            f"data.pairs names {', '.join(parties.operators)}, but {folder} has folders for "
            f"{', '.join(operators)}. Make them agree"
        )
    own = {name: [path] for name, path in operators.items()} | {name: [folder] for name in parties.middles}
    return Setting(data, reader, study, own)


def _population(data: MatchingData) -> Population:
    pairs = (
        tuple(pair.operators for pair in parties_in(_with_cloud(data)).pairs)
        if data.pairs
        else Population.pairs
    )
    operators = tuple(dict.fromkeys(name for pair in pairs for name in pair))
    return Population(operators, pairs, data.dual_sim, data.single_sim, data.trips)


def _with_cloud(data: MatchingData) -> MatchingData:
    return replace(data, cloud=data.cloud or ("cloud" if len(data.pairs) > 1 else None))


def _pairs(study: Study) -> tuple[tuple[str, ...], ...]:
    """Operators with users in common, and a partner for each that has none."""
    if len(study.operators) < 2:
        raise InputError("the folder has one operator, and a federation needs two. Add another's folder")
    pairs = sorted({pair for trip in study.trips for pair in itertools.combinations(trip.traces, 2)})
    for name in study.operators:
        if not any(name in pair for pair in pairs):
            pairs.append((name, next(other for other in study.operators if other != name)))
    return tuple((f"middle-{first}-{second}", first, second) for first, second in pairs)
