"""Flower's fastest mode, the deprecated `start_server`: `python -m ... PORT` serves, and `PORT DEVICE` trains."""

import sys
from typing import Any

from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg, FedAvgM

from hwtests.peers.flower_rounds.work import Trainer, Weights, folder, initial_weights, orders


class Client(NumPyClient):  # type: ignore[misc]
    def __init__(self, device: int) -> None:
        self._trainer = Trainer(device)

    def fit(self, parameters: Weights, config: dict[str, Any]) -> tuple[Weights, int, dict[str, Any]]:
        return self._trainer.fit(parameters, config["round"]), 1, {}


def serve(address: str) -> None:
    given = orders()
    options = {
        "fraction_evaluate": 0.0,
        "min_fit_clients": len(given["records"]),
        "min_available_clients": len(given["records"]),
        "initial_parameters": ndarrays_to_parameters(initial_weights()),
        "on_fit_config_fn": lambda round_: {"round": round_},
    }
    start_server(
        server_address=address,
        config=ServerConfig(num_rounds=len(given["rates"])),
        strategy=FedAvgM(server_momentum=given["momentum"], **options)
        if given["momentum"]
        else FedAvg(**options),
        certificates=tuple((folder() / name).read_bytes() for name in ("ca.pem", "server.pem", "server.key")),
    )


if __name__ == "__main__":
    place = f"127.0.0.1:{sys.argv[1]}"
    if len(sys.argv) == 2:
        serve(place)
    else:
        client = Client(int(sys.argv[2])).to_client()
        start_client(
            server_address=place, client=client, root_certificates=(folder() / "ca.pem").read_bytes()
        )
