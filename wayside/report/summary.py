"""The figures of a run, as they stand in report.json."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from coordinator.rounds.events import RoundClosed, TrialClosed
from wayside.simulation.stream.summary import StreamReport

FORMAT = 1

Metrics = dict[str, float]


class PrivacyReport(msgspec.Struct, frozen=True):
    mode: str
    secure_sum: bool
    unit: str
    epsilon: float | None  # the most that any device's ledger shows. None: no noise, so no bound
    delta: float | None
    hides: str


class DeviceReport(msgspec.Struct, frozen=True):
    name: str
    sensors: tuple[str, ...]
    test: Metrics
    last_value: Metrics
    trust: float | None


class CongestionReport(msgspec.Struct, frozen=True):
    definition: str
    share: float  # of the test readings
    precision: float
    recall: float


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    task: str
    model: str
    simulated_data: bool
    devices: int
    rounds: int
    seconds: float
    shared_weights: int
    bytes_up: int  # fleet totals of MQTT packets, with the artifact, keys, shares and signatures
    bytes_down: int
    transport: Literal["mqtt", "pipes"] = "mqtt"  # between the processes; bytes count as MQTT sends them
    bytes_float32: int  # what the shared weights alone would take, both ways, for each device and round
    test: Metrics  # of what the devices serve
    test_shared_model: Metrics  # of the model in service, before personalization and fallback
    baselines: dict[str, Metrics]
    validation: float | None  # the held-out error of what the devices serve, which is what a search may go by
    learning_curve: dict[int, float]  # validation error after each round
    privacy: PrivacyReport
    served_version: int
    hostile: list[str]
    backdoor_success: float | None = None  # share of triggered windows in which the shared model obeys
    quarantined: list[str]
    quarantine_reasons: dict[str, str]
    declined: dict[str, str]
    dropped_messages: dict[str, int]
    notes: list[str]
    history: list[RoundClosed]
    trials: list[TrialClosed]
    settings: Mapping[str, Any]

    def headline(self) -> str:
        """The result in a few words, for the terminal."""
        raise NotImplementedError


class TrafficReport(Report, frozen=True, kw_only=True):
    sensors: int
    steps: int
    step_seconds: int
    unit: str
    by_horizon: dict[str, list[Metrics]]
    by_device: list[DeviceReport]
    congestion: CongestionReport
    coverage: float  # that the intervals aim at. `test` has what they reached
    stream: StreamReport | None = None
    lockstep: dict[str, Any] | None = None  # what its groups exchanged, and which links mattered

    def headline(self) -> str:
        unit = f" {self.unit}" if self.unit else ""
        return f"Test MAE {figure(self.test['mae'])}{unit} (last value: {figure(self.baselines['last_value']['mae'])})"


def figure(value: float) -> str:
    """Four significant digits, or a dash for an error over no readings."""
    if value != value:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
