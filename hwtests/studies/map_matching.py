"""The map-matching baselines, and the hybrid's model trained in one place, on simulated trips in Porto Alegre.

WAYSIDE_DATA=... python -m hwtests.studies.map_matching [METHOD...] [--seeds 0 1 2]
"""

import argparse
import os
import tempfile
from pathlib import Path

from edge_agent.tasks.map_matching.folder import read_study
from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.records import Reader
from wayside.simulation.cellular.comparison import METHODS, Comparison
from wayside.simulation.cellular.population import Population, write_population


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=[0], help="of training; the trips stay the same"
    )
    arguments = parser.parse_args()
    streets = read_streets(Path(os.environ["WAYSIDE_DATA"]) / "porto_alegre/poa_osm.pbf")
    with tempfile.TemporaryDirectory() as folder:
        write_population(streets, Path(folder), Population())
        study = read_study(Reader(streets), Path(folder))
    for name in arguments.methods:
        for seed in arguments.seeds:
            if scores := Comparison(streets, study, seed).run(name):
                metrics = ", ".join(f"{key} {value:.3f}" for key, value in scores.metrics().items())
                bands = ", ".join(f"{band} {row['f1']:.3f}" for band, row in scores.by_length().items())
                print(f"{name}, seed {seed}: {metrics}; F1 for {bands}", flush=True)


if __name__ == "__main__":
    main()
