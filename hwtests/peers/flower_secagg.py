"""One round of Flower's SecAgg+, with its own workflow and client mod, passing messages in memory.

Only the secure sum is timed: there is no transport, no model download and no work for the strategy.
"""

import copy
import json
import logging
import sys
import time
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitIns, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.compat.common import recorddict_compat
from flwr.server.compat.legacy_context import LegacyContext
from flwr.server.workflow import SecAggPlusWorkflow, constant
from flwr.supercore.task_identity import TaskIdentity


class Round:
    """Stands in for Flower's grid and strategy."""

    def __init__(self, updates: Any, dropouts: int) -> None:
        self.updates, self.dropouts = updates, dropouts
        self.contexts = {node: _context(node) for node in range(2, len(updates) + 2)}
        self.client_s = self.outside_s = 0.0
        self.bytes_up = 0
        self.mean: Any = None

    def configure_fit(self, *_: object) -> list[tuple[Any, Any]]:
        return [
            (SimpleNamespace(node_id=node), FitIns(ndarrays_to_parameters([]), {})) for node in self.contexts
        ]

    def aggregate_fit(
        self, _round: int, results: list[Any], _failures: object
    ) -> tuple[None, dict[str, float]]:
        self.mean = parameters_to_ndarrays(results[0][1].parameters)[0]
        return None, {}

    def send_and_receive(self, messages: Iterable[Any], timeout: float | None) -> list[Any]:
        entered, replies = time.process_time(), []
        for message in map(copy.deepcopy, messages):
            node = message.metadata.dst_node_id
            stage = message.content.config_records[RECORD_KEY_CONFIGS][Key.STAGE]
            if node - 2 < self.dropouts and stage == Stage.COLLECT_MASKED_VECTORS:
                continue
            start = time.process_time()
            replies.append(secaggplus_mod(message, self.contexts[node], self._fit))
            self.client_s += time.process_time() - start
            self.bytes_up += _payload_bytes(
                list(replies[-1].content.config_records[RECORD_KEY_CONFIGS].values())
            )
        self.outside_s += time.process_time() - entered
        return replies

    def _fit(self, message: Any, context: Any) -> Any:
        result = FitRes(
            Status(Code.OK, ""), ndarrays_to_parameters([self.updates[context.node_id - 2]]), 1000, {}
        )
        return Message(recorddict_compat.fitres_to_recorddict(result, False), reply_to=message)


def _payload_bytes(value: object) -> int:
    """Keys, shares and the masked vector, without any framing."""
    if isinstance(value, list):
        return sum(map(_payload_bytes, value))
    return len(value) if isinstance(value, bytes) else 0


def _context(node: int) -> Any:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


def main(devices: int, weights: int, neighbours: int, threshold: int, dropouts: int) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    updates = np.random.default_rng(0).standard_normal((devices, weights), np.float32)
    round_ = Round(updates, dropouts)
    context = LegacyContext(_context(1), strategy=round_)
    context.state.config_records[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    context.state.array_records[constant.MAIN_PARAMS_RECORD] = ArrayRecord()
    start = time.process_time()
    SecAggPlusWorkflow(neighbours + 1, threshold)(round_, context)
    server_s = time.process_time() - start - round_.outside_s
    np.testing.assert_allclose(round_.mean, updates[dropouts:].mean(axis=0), atol=1e-3)
    print(json.dumps([round_.client_s / devices, server_s, round_.bytes_up / devices]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
