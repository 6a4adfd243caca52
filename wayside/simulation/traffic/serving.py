"""A device's forecasts of the test part, with their intervals and scores."""

from dataclasses import dataclass

from edge_agent.intake.series import Series
from edge_agent.tasks.task import Predict
from edge_agent.tasks.traffic import Errors, Split, TrafficData
from edge_agent.tasks.traffic.congestion import Congestion
from edge_agent.tasks.traffic.intervals import COVERAGE, Forecast, Intervals
from edge_agent.tasks.traffic.scoring import Band
from fleet_core.arrays import Floats


@dataclass(frozen=True)
class Served:
    forecast: Floats  # (test origins, HORIZON, sensors)
    band: Band
    errors: Errors

    @classmethod
    def of(cls, series: Series, forecast: Forecast, congestion: Congestion) -> "Served":
        """Intervals are fitted on the validation part, then corrected as a live device would."""
        split, values = Split.of(len(series.values)), series.values
        made = forecast(split.test)
        band = Intervals.fit(values, split.validation, forecast, COVERAGE).replay(values, split.test, made)
        return cls(made, band, Errors.of(made, values, split.test, congestion, band))


def serve(data: TrafficData, predict: Predict, congestion: Congestion) -> Served:
    """With the last value wherever it did better on the validation part."""
    fallback = data.calibrate(predict)
    return Served.of(data.series, lambda origins: data.forecast(predict, origins, fallback), congestion)
