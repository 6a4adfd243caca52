"""Privacy accounting in zero-concentrated differential privacy (zCDP), where the rhos of releases add up.

Conversion to (epsilon, delta): Canonne, Kamath and Steinke (2020), "The Discrete Gaussian for Differential
Privacy". Sums of noise shares: Kairouz, Liu and Steinke (2021), "The Distributed Discrete Gaussian
Mechanism for Federated Learning with Secure Aggregation".
"""

import math

import numpy as np

from fleet_core.arrays import Doubles

MIN_SHARE_SIGMA = 0.5  # the bound on sums of discrete Gaussians is proved from here up

# Every Renyi order gives a valid bound. These are the ones Google's dp-accounting tries, so an auditor
# who checks with it never finds a larger epsilon than ours.
_ORDERS = np.concatenate([1 + np.arange(1, 100) / 10, np.arange(11, 64), [128, 256, 512, 1024]])
_ROUNDING = 1 + 1e-12  # floating-point error must fall on the safe side


def epsilon_for(rho: float, delta: float) -> float:
    """The epsilon at `delta` of releases whose rhos add up to `rho`."""
    if not rho >= 0:
        raise ValueError(f"rho must be zero or more, not {rho}")
    epsilon = float(np.min(_ORDERS * rho + _conversion_costs(delta)))
    return max(epsilon, 0.0) * _ROUNDING if rho else 0.0


def rho_for(epsilon: float, delta: float) -> float:
    """The largest rho that stays within `epsilon` at `delta`. It is 0 if no release is that private."""
    if not epsilon >= 0:
        raise ValueError(f"epsilon must be zero or more, not {epsilon}")
    return max(float(np.max((epsilon / _ROUNDING**2 - _conversion_costs(delta)) / _ORDERS)), 0.0)


def discrete_sum_rho(sensitivity: float, sigma: float, shares: int, dimension: int) -> float:
    """The rho of releasing `dimension` integers, each under `shares` discrete Gaussians of scale `sigma`.

    `sensitivity` is the most that one privacy unit can move the integers, in L2 norm and after rounding.
    """
    if not (sensitivity >= 0 and sigma >= MIN_SHARE_SIGMA and shares >= 1 and dimension >= 1):
        raise ValueError(
            f"need sensitivity >= 0, sigma >= {MIN_SHARE_SIGMA}, shares >= 1 and dimension >= 1, "
            f"not {sensitivity}, {sigma}, {shares} and {dimension}"
        )
    # A sum of discrete Gaussians is not quite a discrete Gaussian; tau bounds the difference.
    k = np.arange(1, shares)
    tau = 10 * float(np.exp(-2 * math.pi**2 * sigma**2 * k / (k + 1)).sum())
    ratio = sensitivity / (math.sqrt(shares) * sigma)
    return min(ratio**2 + 2 * tau * dimension, (ratio + tau * math.sqrt(dimension)) ** 2) / 2


def share_sigma(rho: float, sensitivity: float, shares: int, dimension: int) -> float:
    """The least scale of each share, from 0.5 up, for which `discrete_sum_rho` is at most `rho`."""
    if not (rho > 0 and 0 <= sensitivity < math.inf and shares >= 1):
        raise ValueError(
            f"need rho > 0, a finite sensitivity and shares >= 1, not {rho}, {sensitivity} and {shares}"
        )

    def suffices(sigma: float) -> bool:
        return discrete_sum_rho(sensitivity, sigma, shares, dimension) <= rho

    low = high = max(sensitivity / math.sqrt(2 * rho * shares) * _ROUNDING, MIN_SHARE_SIGMA)
    while not suffices(high):
        low, high = high, 2 * high
    while high > low * _ROUNDING:
        middle = (low + high) / 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _conversion_costs(delta: float) -> Doubles:
    """What each Renyi order adds to its divergence to give an epsilon."""
    if not 0 < delta < 1:
        raise ValueError(f"delta must be between 0 and 1, not {delta}")
    costs: Doubles = np.log1p(-1 / _ORDERS) - np.log(delta * _ORDERS) / (_ORDERS - 1)
    return costs
