"""A PyTorch model in stages, with exchanges among a group's parties between them."""

from collections.abc import Sequence
from operator import attrgetter

import torch
from torch import Tensor, nn

from fleet_core.artifact.staging import Call, Exchange, Step, check_roles
from fleet_core.errors import InputError

__all__ = ["Call", "Exchange", "Staged"]


class Staged(nn.Module):
    """Runs `plan` on `body`, whose methods and submodules are the stages. Every array counts examples first.

    Called as a module it is a group of one, which is what a party falls back on when the others are silent.
    """

    def __init__(self, body: nn.Module, inputs: Sequence[str], plan: Sequence[Step], prediction: str) -> None:
        super().__init__()
        self.body, self.inputs, self.plan, self.prediction = body, tuple(inputs), tuple(plan), prediction
        try:
            at_hub = check_roles(self.plan, self.inputs)
        except ValueError as error:
            raise InputError(f"cannot stage this model: {error}") from None
        if prediction not in at_hub:
            raise InputError(f"cannot stage this model: no step of the plan makes {prediction!r}")
        self.hub_predicts = at_hub[prediction]

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.arrays(inputs)[self.prediction]

    def arrays(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Every array of the plan, in a group of one."""
        return _play([self], [inputs])[0]

    def stage(self, name: str, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = attrgetter(name)(self.body)(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

    def together(
        self, inputs: Sequence[Sequence[Tensor]], copies: Sequence["Staged"] | None = None
    ) -> list[Tensor]:
        """The unsplit model: each member's prediction, or the hub's alone, from each member's inputs.

        `copies` gives each member weights of its own. The first member is also the hub.
        """
        held = _play(copies or [self] * len(inputs), inputs)
        return [own[self.prediction] for own in held if self.prediction in own]


def _play(parties: Sequence[Staged], inputs: Sequence[Sequence[Tensor]]) -> list[dict[str, Tensor]]:
    held = [dict(zip(parties[0].inputs, own, strict=True)) for own in inputs]
    for step in parties[0].plan:
        players = held[:1] if step.hub else held
        if isinstance(step, Exchange):
            total = players[0][step.source]
            if len(players) > 1:
                total = torch.stack([own[step.source] for own in players]).sum(0)
            for own in held[:1] if step.kind == "gather" else held:
                own[step.result] = total
            continue
        for party, own in zip(parties, players, strict=False):
            outputs = party.stage(step.stage, *(own[name] for name in step.inputs))
            if len(outputs) != len(step.outputs):
                raise InputError(
                    f"the stage {step.stage!r} returns {len(outputs)} arrays, and its call names "
                    f"{len(step.outputs)}. Make them agree"
                )
            own.update(zip(step.outputs, outputs, strict=True))
    return held
