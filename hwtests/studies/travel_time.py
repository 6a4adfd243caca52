"""Travel times on the real taxi traces of SparseTaxi: `python -m hwtests.studies.travel_time FOLDER`.

The set names no drivers, so each trace is a device of its own and nobody has a personal model. One of its five files
has no real times, and is left out.
"""

import sys
import tempfile
from pathlib import Path

import wayside
from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.sparsetaxi import read_traces


def main(folder: Path) -> None:
    streets, rows = read_streets(folder / "map"), ["driver,time,lat,lon"]
    for file in sorted((folder / "sparse_trajectories").glob("*_set*")):
        for number, trace in enumerate(read_traces(streets, file)):
            fixes = zip(trace.time_s, streets.roads.projection.to_degrees(trace.xy), strict=True)
            rows += [f"{file.stem}-{number},{time_s:.0f},{lat:.6f},{lon:.6f}" for time_s, (lat, lon) in fixes]
    with tempfile.TemporaryDirectory() as scratch:
        (table := Path(scratch, "taxis.csv")).write_text("\n".join(rows))
        flags = {"task": "travel-time", "data.paths": [str(table)], "data.graph": str(folder / "map")}
        simulation = wayside.load_simulation(
            None, ["data.timezone=Asia/Shanghai", "data.test_share=0.4"], flags
        )
        report = wayside.simulate(simulation, Path(scratch, "run"))
    print(f"{report.devices} traces. {report.headline()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
