"""One person's choices as a model's inputs: how they are scored, and how the person's device ranks new options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.intake.table import listing
from edge_agent.tasks.choice.formulas import label_key
from edge_agent.tasks.choice.layout import Layout
from edge_agent.tasks.choice.questions import as_choices
from edge_agent.tasks.choice.records import Choices
from edge_agent.tasks.examples import Examples, Measures, Parts, rows, size
from edge_agent.tasks.task import Predict
from fleet_core.arrays import Batch, Doubles, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError

UNAVAILABLE = -1e4
UNCHOSEN_COUNT = 0.5  # added to each alternative's, so that the habit gives probabilities


@dataclass(frozen=True)
class Disclosure:
    own: Floats  # the person's constants, tastes and sharpening
    update_s: Mapping[int, float]  # processor time, by round


def log_probabilities(utilities: Floats) -> Doubles:
    shifted = utilities.astype(np.float64) - utilities.max(1, keepdims=True)
    logs: Doubles = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return logs


class ChoiceExamples(Examples):
    """A person has too few choices to spare any, so votes are on those that they train on."""

    def __init__(self, choices: Choices, layout: Layout, testing: bool, in_sample: bool = False) -> None:
        batch, trained = layout.batch(choices), len(choices) - (choices.tested if testing else 0)
        train = rows(batch, slice(trained))
        super().__init__(Parts(train, train, train if in_sample else rows(batch, slice(trained, None))))
        self.layout, self._choices, self._prefix = layout, choices, "fitted_" if in_sample else ""
        self.update_s: dict[int, float] = {}
        counts = np.einsum("no,noj->j", train["chosen"], train["alternative"])
        self._habit = np.log(counts + UNCHOSEN_COUNT) - UNAVAILABLE

    def measure(self, output: Floats, batch: Batch) -> Measures:
        right = batch["chosen"][np.arange(len(output)), output.argmax(1)]
        return {f"{self._prefix}accuracy": right, f"{self._prefix}log_loss": self.error(output, batch)}

    def error(self, output: Floats, batch: Batch) -> NDArray[Any]:
        losses: Doubles = -(log_probabilities(output) * batch["chosen"]).sum(1)
        return losses

    def baselines(self, batch: Batch) -> Mapping[str, Floats]:
        return {"own_most_frequent": batch["alternative"] @ self._habit + UNAVAILABLE}

    def predictions(self, predict: Predict) -> Mapping[str, ArrayLike]:
        batch, names = self.parts.test, np.array(self.layout.alternatives, object)
        if not (count := size(batch)):
            return {}
        chances, kinds = np.exp(log_probabilities(predict(batch))), batch["alternative"].argmax(2)
        shares = np.einsum("no,noj->jn", chances, batch["alternative"]).round(6)
        return {
            "choice": np.arange(len(self._choices) - count, len(self._choices)) + 1,
            "chosen": names[kinds[np.arange(count), batch["chosen"].argmax(1)]],
            "predicted": names[kinds[np.arange(count), chances.argmax(1)]],
            **{f"p_{name}": share for name, share in zip(names, shares, strict=True)},
        }

    def disclose(self, predict: Predict, weights: Floats) -> Disclosure:
        own = len(self.layout.alternatives) + len(self.layout.attributes) + 1
        return Disclosure(weights[-own:].copy(), self.update_s)

    def answer(self, predict: Predict, question: Mapping[str, Any], manifest: Manifest) -> Mapping[str, Any]:
        """Traits that the question leaves out are those of the person's newest choice."""
        names, asked = self._choices.names.traits, question.get("traits", {})
        if not (isinstance(asked, dict) and asked.keys() <= set(names)):
            raise InputError(f'give "traits" as an object with any of {listing(names) or "no keys"}')
        traits = dict(zip(names, self._choices.traits[-1], strict=True)) if len(self._choices) else {}
        traits |= {name: label_key(str(value)) for name, value in asked.items()}
        options = question.get("options", ())
        utilities = predict(self.layout.batch(as_choices(self.layout, [(options, 0)], traits)))[
            :, : len(options)
        ]
        chances = np.exp(log_probabilities(utilities))[0]
        unseen = [
            one.name for one in self.layout.traits if traits.get(one.name, "") not in ("", *one.categories)
        ]
        return {
            "probabilities": chances.tolist(),
            "ranking": np.argsort(-utilities[0], kind="stable").tolist(),
            "notes": [
                f"{name} {traits[name][:40]!r} is an unseen category, and counts as unknown"
                for name in unseen
            ],
        }
