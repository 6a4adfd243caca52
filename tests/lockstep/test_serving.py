"""The live agent's own parts with a staged model, in memory."""

from model_export.catalog import build_artifact
from tests.edge_agent.daemon import roads


def test_units_forecast_together_once_a_step_and_alone_when_one_is_gone(tmp_path, monkeypatch):
    artifact = build_artifact("fedgtp-sprtrelu", sensors=2, hidden=4)
    monkeypatch.setattr(roads, "artifact", lambda: artifact)
    sizes = "training.batch_size=4", "training.least_steps=2", "training.most_steps=2"
    street = roads.Street(tmp_path, roads.job_with("rounds=1", "timing.gather_s=60", *sizes)).finish()
    units = list(street.units.values())
    usage = units[0].device.groups[1].usage
    assert street.run.versions.number == 1
    assert usage.round_trips > 2 * 48
    assert not usage.silences

    def forecast(step, some):
        for unit in some:
            unit.push(roads.readings(step, step + 1))
        waiting = [unit.device.executor_for(1).submit(unit.bulletin) for unit in some]
        street.run_until(lambda: all(one.done() for one in waiting))
        return [one.result().group for one in waiting]

    before = usage.round_trips
    assert forecast(2 * roads.DAY, units) == ["heard"] * 3
    assert forecast(2 * roads.DAY, units[:1]) == ["heard"]
    assert usage.round_trips - before == 1 + 24
    assert forecast(2 * roads.DAY + 1, units[:2]) == ["silent"] * 2
    assert units[0].forecaster.bulletin.model
