"""Flower's supported mode: a ServerApp and a ClientApp, for a SuperLink and its SuperNodes."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from hwtests.peers.flower_rounds.work import Trainer, initial_weights, orders

client, server = ClientApp(), ServerApp()


def train(message: Message, context: Context) -> Message:
    weights, round_ = message.content["arrays"].to_numpy_ndarrays(), message.content["config"]["server-round"]
    trained = Trainer(context.node_config["device"]).fit(weights, round_)
    content = RecordDict({"arrays": ArrayRecord(trained), "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)


def main(grid: Grid, _context: Context) -> None:
    given = orders()
    devices = len(given["records"])
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=devices, min_available_nodes=devices)
    strategy.start(grid, ArrayRecord(initial_weights()), len(given["rates"]))


client.train()(train)
server.main()(main)
