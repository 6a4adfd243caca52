import math

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution
from hypothesis import given
from hypothesis import strategies as st

from fleet_core.privacy.accountant import discrete_sum_rho, epsilon_for, rho_for, share_sigma

deltas = st.floats(1e-12, 1e-3)


def oracle_epsilon(accountant, noise_multiplier, rounds, delta):
    return accountant.compose(dp_accounting.GaussianDpEvent(noise_multiplier), rounds).get_epsilon(delta)


def pld_accountant():
    return dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)


def our_epsilon(noise_multiplier, rounds, delta):
    """For 25 shares that add up to the multiplier's noise."""
    return epsilon_for(rounds * discrete_sum_rho(500, 100 * noise_multiplier, 25, 100_000), delta)


@pytest.mark.parametrize("delta", [1e-3, 1e-5, 1e-9])
@pytest.mark.parametrize("rounds", [1, 30, 1000])
def test_epsilon_equals_the_rdp_accountants_and_is_never_below_it(rounds, delta):
    for noise_multiplier in (0.5, 1, 3, 10, 50):
        oracle = oracle_epsilon(dp_accounting.rdp.RdpAccountant(), noise_multiplier, rounds, delta)
        assert oracle <= our_epsilon(noise_multiplier, rounds, delta) <= oracle * (1 + 1e-9)


@pytest.mark.parametrize("delta", [1e-5, 1e-7, 1e-9])
@pytest.mark.parametrize("rounds", [1, 30, 1000])
@pytest.mark.parametrize("epsilon", [1, 2, 8])
def test_calibrated_noise_is_within_a_tenth_of_the_pld_accountant_and_never_below(epsilon, rounds, delta):
    noise_multiplier = 5 * share_sigma(rho_for(epsilon, delta) / rounds, 500, 25, 100_000) / 500
    oracle = oracle_epsilon(pld_accountant(), noise_multiplier, rounds, delta)
    assert oracle <= our_epsilon(noise_multiplier, rounds, delta) <= epsilon <= 1.1 * oracle


@pytest.mark.parametrize(("sigma", "sensitivity"), [(0.5, 1), (2, 1), (30, 7)])
def test_epsilon_is_never_below_the_pld_of_the_discrete_gaussian_itself(sigma, sensitivity):
    loss = privacy_loss_distribution.from_discrete_gaussian_mechanism(
        sigma, sensitivity, value_discretization_interval=1e-3
    )
    ours = epsilon_for(10 * discrete_sum_rho(sensitivity, sigma, 1, 1), 1e-5)
    assert loss.self_compose(10).get_epsilon_for_delta(1e-5) <= ours


@pytest.mark.parametrize("shares", [2, 3, 10])
def test_rho_covers_the_true_divergence_of_narrow_shares_where_the_gaussian_formula_does_not(shares):
    sigma = 0.5
    share = -0.5 * (np.arange(-40, 41) / sigma) ** 2
    share -= np.logaddexp.reduce(share)
    total = share
    for _ in range(shares - 1):
        shifted = [np.pad(total + p, (k, 80 - k), constant_values=-np.inf) for k, p in enumerate(share)]
        total = np.logaddexp.reduce(shifted)
    centre = total[total.size // 2 - 35 : total.size // 2 + 36]
    true_rho = max(
        np.logaddexp.reduce(order * centre[1:] + (1 - order) * centre[:-1]) / (order - 1) / order
        for order in (1.1, 1.5, 2, 4, 8)
    )
    assert 1 / (2 * shares * sigma**2) < true_rho <= discrete_sum_rho(1, sigma, shares, 1)


def test_the_correction_for_three_shares_by_hand():
    tau = 10 * (math.exp(-(math.pi**2)) + math.exp(-4 * math.pi**2 / 3))
    assert discrete_sum_rho(3, 1, 3, 100) == pytest.approx((math.sqrt(3) + 10 * tau) ** 2 / 2)
    assert discrete_sum_rho(300, 1, 3, 100) == pytest.approx(15_000 + 100 * tau, rel=1e-12)


@given(st.floats(0.05, 1000), deltas)
def test_rho_for_gives_the_largest_rho_within_epsilon(epsilon, delta):
    rho = rho_for(epsilon, delta)
    assert epsilon_for(rho, delta) <= epsilon < epsilon_for(rho * (1 + 1e-6), delta)


@given(st.floats(1e-6, 100), st.floats(0, 1e5), st.integers(1, 2000), st.integers(1, 10**7))
def test_share_sigma_gives_the_least_noise_within_rho(rho, sensitivity, shares, dimension):
    sigma = share_sigma(rho, sensitivity, shares, dimension)
    assert discrete_sum_rho(sensitivity, sigma, shares, dimension) <= rho
    less = sigma * (1 - 1e-6)
    assert less < 0.5 or discrete_sum_rho(sensitivity, less, shares, dimension) > rho


def test_nothing_released_costs_nothing_and_no_noise_costs_everything():
    assert epsilon_for(0, 1e-5) == rho_for(0, 1e-5) == 0
    assert epsilon_for(math.inf, 1e-5) == rho_for(math.inf, 1e-5) == math.inf


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (epsilon_for, (-1, 1e-5)),
        (epsilon_for, (math.nan, 1e-5)),
        (epsilon_for, (1, 0)),
        (rho_for, (math.nan, 1e-5)),
        (rho_for, (1, 1)),
        (discrete_sum_rho, (1, 0.4, 3, 10)),
        (discrete_sum_rho, (1, 1, 0, 10)),
        (share_sigma, (0, 1, 3, 10)),
        (share_sigma, (1, math.inf, 3, 10)),
    ],
)
def test_arguments_outside_the_proofs_are_refused(function, arguments):
    with pytest.raises(ValueError):
        function(*arguments)
