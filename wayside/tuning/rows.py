"""The rows of the traffic comparison. To add one, list it here and run the comparison again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    name: str
    label: str
    model: str
    settings: tuple[str, ...] = ()  # as `--set` takes them
    devices: int | None = None  # None: as the command says
    against: tuple[str, ...] = ()  # rows that it is set beside, seed by seed


PEERS = ("fedavg-gru", "central-gcn-lstm")

# Every model gets about four passes over the data. One that trains alone also tries a third of that, and
# stops where its validation error is least.
ALONE = ("rounds=20", "training.epochs=0.035", "training.most_steps=5000", "training.learning_rate=0.005")
# Plain averaging of whole updates, with nothing personal.
FEDAVG = (
    *("training.learning_rate=0.01", "training.personal_steps=0", "server.momentum=0"),
    *("compression.keep=1", "compression.upload_bits=16", "compression.download_bits=16"),
    *("privacy.clip_quantile=1", "trust.screen=false"),
)
# Under noise a round has a fixed number of steps, and `epochs` only sets how long devices fine-tune.
NOISE = ("privacy.epsilon=8", "privacy.cohort=8", "training.epochs=0.05")
# As in examples/lockstep.toml. Even at this size a run takes minutes.
LOCKSTEP = (
    *("rounds=25", "options.hidden=16", "training.batch_size=16", "training.learning_rate=0.01"),
    *("training.least_steps=16", "training.most_steps=16", "promotion.every=25", "promotion.examples=2048"),
)
BI_LEVEL = ("regions.mode=bi-level",)
ATTENTION, GRU = "traffic-attention", "traffic-fedavg-gru"

ROWS = (
    Row("district", "District model (the default)", "traffic-district", against=(*PEERS, "mlp")),
    Row("mix", "District model with the mix", "traffic-mix", against=(*PEERS, "district")),
    Row("mlp", "Perceptron", "traffic-mlp", against=PEERS),
    Row("attention", "Attention model, bi-level", ATTENTION, BI_LEVEL, against=(*PEERS, "mlp")),
    Row(
        "no-graph",
        "Attention model, no graph",
        ATTENTION,
        (*BI_LEVEL, "options.graph=false"),
        against=("attention",),
    ),
    Row(
        "no-attention",
        "Attention model, no attention",
        ATTENTION,
        (*BI_LEVEL, "options.attention=false"),
        against=("attention",),
    ),
    Row(
        "no-personalization",
        "Attention model, no personalization",
        ATTENTION,
        ("training.personal_steps=0", "options.personal=false"),
        against=("attention",),
    ),
    Row("noise", "Attention model, epsilon 8", ATTENTION, NOISE, against=("attention",)),
    Row("fedavg-gru", "FedAvg GRU", GRU, FEDAVG),
    Row(
        "fedavg-gru-noise",
        "FedAvg GRU, epsilon 8",
        GRU,
        (*FEDAVG, *NOISE, "privacy.clip_quantile=0.7"),
        against=("fedavg-gru",),
    ),
    Row("clustered", "Clustered FL, GRU", GRU, (*FEDAVG, "regions.mode=clustered"), against=("fedavg-gru",)),
    Row("fedgtp", "FedGTP, AdptPoLU of order 4", "fedgtp-adptpolu", LOCKSTEP, against=PEERS),
    Row("split-gcn", "Split-GCN", "traffic-split-gcn", LOCKSTEP, against=PEERS),
    Row("cnfgnn", "CNFGNN", "traffic-cnfgnn", LOCKSTEP, against=PEERS),
    Row("local-lstm", "Local LSTM", "traffic-lstm", (*ALONE, "policy.tasks=[]")),  # each declines the job
    Row("central-lstm", "Central LSTM", "traffic-lstm", ALONE, devices=1),
    Row("central-gcn-lstm", "Central GCN-LSTM", "traffic-gcn-lstm", ALONE, devices=1),
    Row("gru", "GRU that also sees earlier days", "traffic-gru", against=("fedavg-gru",)),
)
