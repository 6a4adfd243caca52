"""Traffic forecasting on one device: cleaning, features, forecasts and the scoring protocol."""

from edge_agent.tasks.traffic.data import TrafficData
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS, Errors, Split

__all__ = ["HORIZON", "LAGS", "Errors", "Split", "TrafficData"]
