"""Traffic forecasters by name, with the default first."""

from collections.abc import Callable

from model_export.models.traffic.attention import spatiotemporal
from model_export.models.traffic.baselines import fedavg_gru, gcn_lstm, lstm
from model_export.models.traffic.contract import BATCH_SIZE, complete, masked_l1
from model_export.models.traffic.district import district, mix
from model_export.models.traffic.fedgtp import adpt_polu, agcrn, sprt_relu
from model_export.models.traffic.hubs import cnfgnn, split_gcn
from model_export.models.traffic.plain import gru, linear, mlp
from model_export.recipe import Recipe

__all__ = ["BATCH_SIZE", "MODELS", "complete", "masked_l1", "mlp"]

MODELS: dict[str, Callable[..., Recipe]] = {
    "traffic-district": district,
    "traffic-mlp": mlp,
    "traffic-mix": mix,
    "traffic-linear": linear,
    "traffic-gru": gru,
    "traffic-attention": spatiotemporal,
    "traffic-lstm": lstm,
    "traffic-fedavg-gru": fedavg_gru,
    "traffic-gcn-lstm": gcn_lstm,
    "traffic-agcrn": agcrn,
    "traffic-split-gcn": split_gcn,
    "traffic-cnfgnn": cnfgnn,
    "fedgtp-sprtrelu": sprt_relu,
    "fedgtp-adptpolu": adpt_polu,
}
