import datetime as dt

import pytest

from edge_agent.scheduler.budget import DataBudget
from edge_agent.scheduler.probes import Resources
from fleet_core.errors import InputError
from tests.edge_agent.scheduler.rig import Rig, profile_with

MARCH, APRIL = dt.date(2026, 3, 20), dt.date(2026, 4, 1)


def test_a_crash_forgets_no_bytes_and_a_clean_stop_adds_none(tmp_path):
    budget = DataBudget(100, tmp_path / "use")
    for _ in range(1000):
        budget.add(1234, MARCH)
    assert 1_234_000 <= DataBudget(100, tmp_path / "use").spent(MARCH) <= 1_434_000
    budget.close()
    assert DataBudget(100, tmp_path / "use").spent(MARCH) == 1_234_000


def test_a_clock_that_jumps_does_not_renew_the_budget():
    budget = DataBudget(1)
    budget.add(950_000, MARCH)
    assert budget.exhausted(dt.date(1970, 1, 1))
    budget.add(10, dt.date(2031, 1, 1))
    assert budget.exhausted(MARCH)
    assert not budget.exhausted(APRIL)


def test_spending_is_spread_over_the_month():
    budget = DataBudget(100)
    budget.add(50_000_000, APRIL)
    assert [day for day in range(1, 31) if budget.ahead(APRIL.replace(day=day))] == [1, 2, 3, 4, 5, 6, 7]


def test_a_damaged_record_is_refused_and_an_unwritable_one_still_counts(tmp_path):
    (tmp_path / "use").write_text('{"format": 2, "months": {}}')
    with pytest.raises(InputError, match="newer release"):
        DataBudget(1, tmp_path / "use")
    budget = DataBudget(1, tmp_path / "missing" / "use")
    budget.add(950_000, MARCH)
    assert budget.exhausted(MARCH)


def test_only_a_metered_link_is_charged():
    rig = Rig()
    scheduler, bench = rig.schedulers[0], rig.benches[0]
    scheduler.count(100)
    bench.resources, bench.spent_s = Resources(metered=True), 5
    scheduler.count(7)
    assert scheduler.status().month_bytes == 7


def test_a_device_leaves_the_job_when_its_month_is_spent_and_returns_in_the_next():
    day_s = 86_400
    profile = profile_with(link={"metered": True, "monthly_mb": 0.1})
    settings = ("participation.trigger=always", f"participation.period_s={day_s}", "promotion.every=1")
    rig = Rig("rounds=100", "participation.warm_rounds=0", *settings, profile=profile)
    crossed = []

    def meter(sender, recipient, frame):
        if "d00" in (sender, recipient):
            rig.schedulers[0].count(len(frame))
            crossed.append(len(frame))
        return [frame]

    rig.tamper = meter
    rig.live(30 * day_s, stride_s=day_s)
    assert 90_000 <= sum(crossed) <= 100_000
    assert "data budget" in rig.why_not()
    assert "d00" not in rig.run.holdings
    assert rig.live(3 * day_s, stride_s=day_s).contributors()[-1] == 4
