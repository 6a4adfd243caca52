"""One job over loopback, the paper's network, a cellular link and partitions: its error, time and bytes.

    python -m hwtests.studies.network [NETWORK]... [--data FILE [--graph FILE]] [--set KEY=VALUE]... [--json FILE]

Each device has a line of its own through the proxy. With no --data it runs on the simulated city.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coordinator.rounds.events import JobEvent, RoundClosed
from fleet_core.errors import InputError
from fleet_core.transport.mqtt import Broker
from hwtests.network.conditions import CELLULAR, LOOPBACK, Conditions, paper_network
from hwtests.network.proxy import Proxy
from wayside.simulation.city import write_city
from wayside.simulation.run import simulate
from wayside.simulation.settings import Simulation, load_simulation

DEVICES = 30
TOLERANCE = 0.01  # on the MAE, relative to loopback's


@dataclass(frozen=True)
class Network:
    lines: Callable[[int], Sequence[Conditions]]
    partitioned: bool = False


NETWORKS = {
    "loopback": Network(lambda devices: [LOOPBACK] * devices),
    "paper": Network(paper_network),
    "cellular": Network(lambda devices: [CELLULAR] * devices),
    "partition": Network(paper_network, partitioned=True),
}


class Partitions:
    """A quarter of the way in, every third device falls silent. Halfway, every connection is reset."""

    def __init__(self, proxy: Proxy, rounds: int, lasting_s: float) -> None:
        self._proxy, self._lasting_s = proxy, lasting_s
        self._plan = {max(rounds // 4, 1): (3, False), max(rounds // 2, 2): (1, True)}
        self._timers: list[threading.Timer] = []

    def watch(self, event: str | JobEvent) -> None:
        if isinstance(event, RoundClosed) and event.round in self._plan:
            self.cancel()
            every, reset = self._plan[event.round]
            for line in self._proxy.lines[::every]:
                line.cut(reset)
            self._timers.append(threading.Timer(self._lasting_s, self._mend))
            self._timers[-1].start()

    def cancel(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def _mend(self) -> None:
        for line in self._proxy.lines:
            line.mend()


def run_over(network: Network, simulation: Simulation, out: Path, partition_s: float) -> dict[str, float]:
    conditions = iter(network.lines(simulation.devices or DEVICES))
    with Proxy(simulation.seed) as proxy:
        partitions = Partitions(proxy, simulation.rounds, partition_s)

        def detour(broker: Broker) -> Broker:
            return replace(broker, port=proxy.line((broker.host, broker.port), next(conditions)).port)

        try:
            watch = partitions.watch if network.partitioned else lambda _: None
            report = simulate(simulation, out, watch=watch, detour=detour)
        finally:
            partitions.cancel()
    return {
        "mae": report.test["mae"],
        "last_value_mae": report.baselines["last_value"]["mae"],
        "rounds": report.rounds,
        "updates": sum(one.contributors for one in report.history),
        "abandoned_cohorts": sum(one.abandoned for one in report.history),
        "repeated_frames": report.dropped_messages.get("replayed frame", 0),
        "connections": sum(line.connections for line in proxy.lines),
        "mb_up": sum(line.bytes_up for line in proxy.lines) / 1e6,
        "mb_down": sum(line.bytes_down for line in proxy.lines) / 1e6,
        "seconds": report.seconds,
        "load": os.getloadavg()[0],
    }


def study(options: argparse.Namespace, folder: Path) -> bool:
    """Whether the paper's network, if it was run, came within the tolerance of loopback."""
    data, graph = (options.data, options.graph) if options.data else write_city(folder, seed=0)
    flags = {"data.paths": [str(data)], "data.graph": graph}
    simulation = load_simulation(None, [f"devices={DEVICES}", "model=traffic-mlp", *options.set], flags)
    results: dict[str, dict[str, float]] = {}
    for name in (name for name in NETWORKS if name in (options.networks or NETWORKS)):
        figures = results[name] = run_over(NETWORKS[name], simulation, folder / name, options.partition_s)
        if "loopback" in results:
            figures["mae_change"] = figures["mae"] / results["loopback"]["mae"] - 1
        print(name, *(f"  {key:<20}{value:>10.5g}" for key, value in figures.items()), sep="\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    return abs(results.get("paper", {}).get("mae_change", 0.0)) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(NETWORKS))
    parser.add_argument("--data", type=Path, metavar="FILE")
    parser.add_argument("--graph", type=Path, metavar="FILE")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `simulate`")
    parser.add_argument("--partition-s", type=float, default=100, help="how long each partition lasts")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"no network {min(unknown)!r}; choose from {', '.join(NETWORKS)}")
    try:
        with tempfile.TemporaryDirectory() as folder:
            if not study(options, Path(folder)):
                sys.exit(f"The MAE on the paper's network is more than {TOLERANCE:.0%} from loopback's.")
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
