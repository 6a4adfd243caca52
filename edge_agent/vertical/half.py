"""One party's half of a split model: an operator's stages below the gather, or a middle server's above it."""

import math
from collections.abc import Sequence

import numpy as np

from edge_agent.training.engine import Engine
from edge_agent.training.staged import EXAMPLES_PER_PASS, VALUES_PER_EXCHANGE, Passes
from fleet_core.arrays import Batch, Floats, Indices, Ints
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.staging import Call, Exchange, Kind
from fleet_core.lockstep.member import from_words, grid_step, to_words


class Half:
    def __init__(self, artifact: Artifact, hub: bool) -> None:
        manifest, staging = artifact.manifest, artifact.manifest.staging
        assert staging
        self.engine = Engine(artifact)
        self.passes = Passes(self.engine, self._swap, member=not hub, hub=hub)
        gather = next(step for step in staging.plan if isinstance(step, Exchange))
        self.shape = staging.shapes(manifest.ports)[gather.source]  # of one feature map
        self._bound, self._step = gather.bound, grid_step(gather.bound, 32, 2)
        called = {step.stage for step in staging.plan if isinstance(step, Call) and step.hub == hub}
        self.own = np.zeros(manifest.size, bool)  # the weights that this party trains
        for at in (at for stage in staging.stages if stage.name in called for at in stage.spans):
            self.own[manifest.spans[at].place] = True
        self._at_once = max(min(EXAMPLES_PER_PASS, VALUES_PER_EXCHANGE // math.prod(self.shape)), 1)
        self._given: Floats | None = None
        self._taken: list[Floats] = []

    def encode(self, weights: Floats, batch: Batch) -> Floats:
        """An operator's feature maps."""
        self._taken = []
        self.passes.predict(weights, batch)
        return np.concatenate(self._taken)

    def decode(self, weights: Floats, totals: Floats, ports: Batch | None = None) -> Floats:
        """A middle server's predictions, from the summed maps."""
        found = []
        for first in range(0, len(totals), self._at_once):
            rows = slice(first, first + self._at_once)
            self._given = totals[rows]
            batch = {"": self._given} | {name: port[rows] for name, port in (ports or {}).items()}
            found.append(self.passes.predict(weights, batch))
        return np.concatenate([part for part in found if part is not None])

    def gradient(
        self, weights: Floats, batch: Batch, given: Floats, people: Sequence[str], clip: float | None
    ) -> tuple[Floats, Floats]:
        """The summed gradient on its own weights, and what it has for the other half.

        The middle is `given` the summed maps, and has the gradient on them. An operator is given that.
        With `clip`, each person's gradient is clipped first.
        """
        self._given, self._taken = given, []
        if clip is None:
            total = self.passes.gradient(weights, batch)[1] * np.float32(len(given))
        else:
            owners: Indices = np.unique(people, return_inverse=True)[1]
            total = self.passes.clipped_gradient(weights, batch, owners, clip)
        return total[self.own], self._taken[0]

    def fixed(self, maps: Floats) -> Ints:
        return to_words(maps, self._bound, self._step, 32)[0].view(np.int32)

    def floating(self, total: Ints) -> Floats:
        return from_words(total.view(np.uint32), self._step)

    def values_in(self, cases: int) -> int:
        return cases * math.prod(self.shape)

    def _swap(self, kind: Kind, values: Floats | None, shape: tuple[int, ...], bound: float) -> Floats | None:
        if values is None:
            return self._given
        self._taken.append(values)
        return None
