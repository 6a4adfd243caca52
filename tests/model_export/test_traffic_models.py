import numpy as np
import pytest
import torch

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import TrafficData
from fleet_core.errors import InputError
from model_export.catalog import open_recipe
from model_export.models.traffic import MODELS, masked_l1
from wayside.simulation.exporting import WINDOW_MODELS

ROW_MODELS = [name for name in MODELS if name not in WINDOW_MODELS]


@pytest.mark.parametrize("name", ROW_MODELS)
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


@pytest.mark.parametrize("name", ROW_MODELS)
def test_shared_weights_do_not_depend_on_the_number_of_sensors(name):
    def shared(recipe):
        parameters = recipe.module.named_parameters()
        return [weights.shape for key, weights in parameters if not key.startswith(recipe.personal)]

    assert shared(MODELS[name](sensors=1)) == shared(MODELS[name](sensors=300))


def test_the_loss_leaves_out_missing_targets():
    forecast, change = torch.tensor([[1.0, 2.0]]), torch.tensor([[4.0, 99.0]])
    assert masked_l1(forecast, change, torch.tensor([[1.0, 0.0]])) == 1.5


OWN = """
import torch
from model_export.recipe import Recipe

class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.offset, self.head = torch.nn.Embedding(8, 12), torch.nn.Linear(118, 12)

    def forward(self, features, sensor):
        return self.head(features) + self.offset(sensor)

def build():
    inputs = {"features": torch.randn(4, 118), "sensor": torch.arange(4)}
    return Recipe(Own(), torch.nn.functional.l1_loss, inputs, {"change": torch.randn(4, 12)})
"""


def settings_of(source, folder, sensors=8):
    (folder / "own.py").write_text(source)
    with open_recipe(f"{folder}/own.py:build", task="traffic", sensors=sensors) as (_, recipe):
        return recipe.settings


def test_a_users_model_gets_the_settings_that_devices_ask_for(tmp_path):
    assert settings_of(OWN, tmp_path) == {"sensors": 8, "features": 118, "horizon": 12}


def test_a_users_model_that_does_not_fit_is_told_why(tmp_path):
    with pytest.raises(InputError, match="no room for 9 sensors"):
        settings_of(OWN, tmp_path, sensors=9)
    with pytest.raises(InputError, match=r"A device gives 'features' as torch.float32 \(batch, 118\)"):
        settings_of(OWN.replace("118", "100"), tmp_path)
