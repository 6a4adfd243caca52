"""Generates three parties' tables, trains across their processes, and tests on other simulated people."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import wayside
from edge_agent.vertical.half import Half
from wayside.simulation.vertical.parties import train_parties


def people(count, rng):
    """Two standardized columns for the buses and two for the tolls. The answer needs both."""
    columns = rng.normal(size=(count, 4)).astype(np.float32)
    return columns, columns @ [1, 0.5, -1, -0.5] + 0.3 * rng.normal(size=count) > 0


def write_tables(folder, count, rng):
    """Each party lacks some of the others' people, and writes phone numbers in its own way."""
    columns, answers = people(count, rng)
    tables = {
        "buses": ("rides,tenure", "+1{}55501{:02}", columns[:, :2], range(count - count // 10)),
        "tolls": ("crossings,spend", "({}) 555-01{:02}", columns[:, 2:], range(count // 10, count)),
        "city": ("car_free", "001 {} 555 01{:02}", answers[:, None].astype(int), range(count)),
    }
    for name, (header, spelling, values, rows) in tables.items():
        ids = {row: spelling.format(201 + row // 100, row % 100) for row in rows}
        lines = [",".join([ids[row], *map(str, values[row])]) for row in rng.permutation(rows)]
        (folder / f"{name}.csv").write_text("\n".join([f"phone,{header}", *lines, ""]))
    return {name: [folder / f"{name}.csv"] for name in tables}


if __name__ == "__main__":
    rng, job = (
        np.random.default_rng(0),
        wayside.load_simulation(Path(__file__).with_name("job.toml"), sys.argv[1:]),
    )
    with tempfile.TemporaryDirectory() as folder:
        trained = train_parties(job, write_tables(Path(folder), 2000, rng))
    (columns, answers), weights, artifact = people(2000, rng), trained.weights, trained.plan.artifact
    total = sum(
        Half(artifact, hub=False).encode(weights[name], {"columns": own})
        for name, own in (("buses", columns[:, :2]), ("tolls", columns[:, 2:]))
    )
    odds = Half(artifact, hub=True).decode(weights["city"], total)
    city = trained.summaries["city"]
    print(f"Common people: {city.shared_people}. Epsilon: {city.epsilon and round(city.epsilon, 2)}.")
    print(f"Accuracy on simulated people: {np.mean((odds > 0) == answers):.3f}")
