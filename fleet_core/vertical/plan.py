"""The plan that every party of a vertical job holds: who pairs with whom, the job, and the model."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from fleet_core.artifact.folder import Artifact, load_artifact, save_artifact
from fleet_core.artifact.staging import Exchange
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from fleet_core.lockstep.settings import MOST_MEMBERS
from fleet_core.storage import write_durably

PLAN_FILE = "plan.json"
MODELS = "models"
SPLIT = "split"  # the model that is trained. A task may add others, to serve with
MOST_BATCH = 1024

Names = tuple[str, ...]


class Pair(msgspec.Struct, frozen=True):
    middle: str
    operators: tuple[str, str]  # the second adds the feature maps

    @property
    def names(self) -> Names:
        return (self.middle, *self.operators)


class Parties(msgspec.Struct, frozen=True):
    pairs: tuple[Pair, ...]
    cloud: str | None = None  # a single pair needs none

    def __post_init__(self) -> None:
        if not self.pairs:
            raise InputError('no pairs. Set data.pairs, as in [["middle-ab", "operator-a", "operator-b"]]')
        if len(self.pairs) > 1 and not self.cloud:
            raise InputError("several pairs need a cloud between their middle servers. Name it in data.cloud")
        if len(set(self.everyone)) < len(self.everyone):
            raise InputError("a party is named in two roles, or as the middle of two pairs. Mend data.pairs")
        if len({frozenset(pair.operators) for pair in self.pairs if len(set(pair.operators)) == 2}) < len(
            self.pairs
        ):
            raise InputError("each pair needs two different operators, and comes once. Mend data.pairs")
        if len(self.everyone) > MOST_MEMBERS:
            raise InputError(f"a job has at most {MOST_MEMBERS} parties. Give fewer in data.pairs")

    @property
    def middles(self) -> Names:
        return tuple(pair.middle for pair in self.pairs)

    @property
    def operators(self) -> Names:
        return tuple(dict.fromkeys(name for pair in self.pairs for name in pair.operators))

    @property
    def everyone(self) -> Names:
        return (*self.middles, *self.operators, *([self.cloud] if self.cloud else []))

    @property
    def groups(self) -> tuple[Names, ...]:
        """All train in one lockstep group. Each pair serves in its own, whoever else is up."""
        return tuple(dict.fromkeys([self.everyone, *(pair.names for pair in self.pairs)]))

    @property
    def adder(self) -> str:
        """Who adds the operators' gradients, without their key."""
        return self.cloud or self.middles[0]

    def pairs_of(self, name: str) -> list[Pair]:
        return [pair for pair in self.pairs if name in pair.names]


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    job_id: int
    job: Job
    parties: Parties
    intersection: Literal["ec", "rsa"]
    sums: Literal["bgv", "masks"]
    encoders: Literal["shared", "own"]
    region: str | None  # of phone numbers without a country code
    testing: bool  # whether some people are held out, as in a simulation
    models: Names


@dataclass(frozen=True)
class Plan:
    terms: Terms
    models: Mapping[str, Artifact]

    def __post_init__(self) -> None:
        manifest = self.artifact.manifest
        steps = manifest.staging.plan if manifest.staging else ()
        kinds = "".join(step.kind[0] if isinstance(step, Exchange) else "mh"[step.hub] for step in steps)
        if not re.fullmatch("m+gh+", kinds) or manifest.shared < manifest.size or manifest.draws.at(1):
            raise InputError(
                f"{manifest.name} cannot be trained vertically. It needs the members' stages, one gather and "
                "then the hub's stages, without dropout or personal weights"
            )
        if self.terms.job.training.batch_size > MOST_BATCH:
            raise InputError(f"a step takes at most {MOST_BATCH} people. Lower training.batch_size")

    @property
    def artifact(self) -> Artifact:
        return self.models[SPLIT]

    @property
    def digest(self) -> bytes:
        """Of what bears on training, so that a release which adds a setting leaves it the same."""
        terms, job = self.terms, self.terms.job
        ways = terms.job_id, terms.parties, terms.intersection, terms.sums, terms.encoders, terms.region
        steps = job.seed, job.rounds, job.training.batch_size, job.training.learning_rate
        privacy = job.privacy.budget, job.privacy.delta, job.privacy.example_clip
        numbers = [float(one) for one in (*steps, job.training.final_rate_share, *privacy, terms.testing)]
        models = [(one.graphs, one.weights.tobytes()) for one in self.models.values()]
        return hashlib.sha256(msgspec.msgpack.encode((ways, numbers, models), order="deterministic")).digest()

    def save(self, folder: Path) -> None:
        for name, artifact in self.models.items():
            save_artifact(artifact, folder / MODELS / name)
        write_durably(folder / PLAN_FILE, _spelled(self.terms), 0o644)

    @staticmethod
    def load(folder: Path) -> "Plan":
        path = folder / PLAN_FILE
        try:
            terms = msgspec.json.decode(path.read_bytes(), type=Terms, strict=False)
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. Give the folder from `wayside vertical submit`"
            ) from None
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{path}: damaged, or from a newer Wayside ({error}). Copy it again") from None
        if SPLIT not in terms.models or not all(name.isidentifier() for name in terms.models):
            raise InputError(f"{path}: its list of models is damaged. Copy it again")
        return Plan(terms, {name: load_artifact(folder / MODELS / name) for name in terms.models})


def _spelled(terms: Terms) -> bytes:
    """JSON has no infinity, and a null epsilon would mean the default."""
    fields = msgspec.to_builtins(terms)
    if not terms.job.privacy.noised and terms.job.privacy.epsilon:
        fields["job"]["privacy"]["epsilon"] = "inf"
    return msgspec.json.format(msgspec.json.encode(fields)) + b"\n"
