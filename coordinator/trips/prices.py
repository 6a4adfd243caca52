"""What a trip costs the traveller, and what it costs everyone else."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, mode

from msgspec.structs import replace

from coordinator.trips.gtfs.fares import Fare
from coordinator.trips.gtfs.feed import Feed
from coordinator.trips.records import Option
from coordinator.trips.settings import CostSettings

# Defaults, in single fares. They are round guesses, for the operator to replace.
CAR_PER_KM, CONGESTION_PER_KM, DELAY_PER_HOUR = 0.12, 0.04, 4.0
FARE, CURRENCY = 2.5, "EUR"
# Where time grows with the fourth power of flow (the BPR curve), one more car costs the others four times its delay.
DELAY_TO_OTHERS = 4


@dataclass(frozen=True)
class Prices:
    currency: str
    fares: Sequence[Sequence[Fare]]  # by feed; only those in this currency
    fare: float
    unit: float  # a usual single fare, and never 0
    car_per_km: float
    parking: float
    congestion_per_km: float
    delay_per_hour: float

    @classmethod
    def of(cls, settings: CostSettings, feeds: Sequence[Feed]) -> "Prices":
        stated = [fare.currency for feed in feeds for fare in feed.fares if fare.currency]
        currency = settings.currency or mode(stated or [CURRENCY])
        fares = [[fare for fare in feed.fares if fare.currency == currency] for feed in feeds]
        usual = median([fare.price for some in fares for fare in some if fare.price] or [FARE])
        unit = settings.fare or usual

        def chosen(value: float | None, default: float) -> float:
            return default if value is None else value

        return cls(
            currency,
            fares,
            chosen(settings.fare, usual),
            unit,
            chosen(settings.car_per_km, CAR_PER_KM * unit),
            settings.parking,
            chosen(settings.congestion_per_km, CONGESTION_PER_KM * unit),
            chosen(settings.delay_per_hour, DELAY_PER_HOUR * unit),
        )

    def in_fares(self, option: Option) -> Option:
        own, others = (round(amount / self.unit, 3) for amount in (option.cost, option.congestion_cost))
        return replace(option, cost_fares=own, congestion_fares=others)

    def drive(self, distance_m: float) -> float:
        return round(self.car_per_km * distance_m / 1000 + self.parking, 2)

    def congestion(self, distance_m: float, delay_s: float) -> float:
        lost_hours = DELAY_TO_OTHERS * max(delay_s, 0) / 3600
        return round(self.congestion_per_km * distance_m / 1000 + self.delay_per_hour * lost_hours, 2)
