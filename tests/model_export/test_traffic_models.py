import numpy as np
import pytest
import torch

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import TrafficData
from model_export.models.traffic import MODELS, masked_l1


@pytest.mark.parametrize("name", MODELS)
def test_a_model_starts_at_the_last_value_and_learns_from_the_devices_rows(name):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    recipe = MODELS[name](sensors=4)
    day = 1.2 + np.sin(2 * np.pi * np.arange(720) / 24)
    values = (day[:, None] * [100, 300, 900] * rng.normal(1, 0.05, (720, 3))).astype(np.float32)
    times = np.datetime64("2024-01-01T00:00:00") + 3600 * np.arange(720)
    data = TrafficData(Series(("a", "b", "c"), values, times, 3600), None, recipe)

    def tensors(batch, ports):
        assert all(torch.from_numpy(batch[port]).dtype == ports[port].dtype for port in ports)
        return [torch.from_numpy(batch[port]) for port in ports]

    def predict(batch):
        return recipe.module(*tensors(batch, recipe.inputs)).detach().numpy()

    start = data.score(predict, 500)
    assert start.error == pytest.approx(start.baseline_error, rel=1e-5)
    optimizer = torch.optim.Adam(recipe.module.parameters(), 0.003)
    for _ in range(60):
        batch = data.sample(64, rng)
        optimizer.zero_grad()
        recipe.loss(recipe.module(*tensors(batch, recipe.inputs)), *tensors(batch, recipe.targets)).backward()
        optimizer.step()
    assert data.score(predict, 500).error < 0.3 * start.error


@pytest.mark.parametrize("name", MODELS)
def test_shared_weights_do_not_depend_on_the_number_of_sensors(name):
    def shared(recipe):
        parameters = recipe.module.named_parameters()
        return [weights.shape for key, weights in parameters if key.split(".")[0] not in recipe.personal]

    assert shared(MODELS[name](sensors=1)) == shared(MODELS[name](sensors=300))


def test_the_loss_leaves_out_missing_targets():
    forecast, change = torch.tensor([[1.0, 2.0]]), torch.tensor([[4.0, 99.0]])
    assert masked_l1(forecast, change, torch.tensor([[1.0, 0.0]])) == 1.5
