"""What a model's inputs mean. It travels in the manifest, so every device builds its batches alike."""

from functools import lru_cache
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from edge_agent.intake import cells
from edge_agent.intake.table import listing
from edge_agent.tasks.choice.formulas import label_key
from edge_agent.tasks.choice.records import EMPTY, Choices
from edge_agent.tasks.choice.settings import MOST_CATEGORIES, MOST_SLOTS, ChoiceData, formula_for
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError

FORMAT = 1
# People's trips differ more than a survey's questions, and the starts are worth something.
TRIP_PRIORS = {"coefficient_spread": 1.0, "own_tastes": 1.5, "sharpening": 1.0}


class Attribute(msgspec.Struct, frozen=True):
    name: str
    scale: Annotated[float, Meta(gt=0)]
    start: float
    fields: tuple[str, ...]  # of an option in a question, to be added up
    only: tuple[str, ...] = ()  # the alternatives that have it, if not all


class Trait(msgspec.Struct, frozen=True):
    name: str
    categories: tuple[str, ...]


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    preset: str | None
    slots: Annotated[int, Meta(ge=2, le=MOST_SLOTS)]
    alternatives: tuple[str, ...]
    reference: int
    attributes: tuple[Attribute, ...]
    traits: tuple[Trait, ...]

    @classmethod
    def stated(cls, settings: ChoiceData) -> "Layout":
        """From a finished description alone."""
        lacking = [f"data.scale.{name}" for name in settings.attributes if name not in settings.scale]
        lacking += [
            f"data.categories.{name}" for name in settings.traits or () if name not in settings.categories
        ]
        lacking += ["data.alternatives"] * (not settings.alternatives)
        if lacking:
            raise InputError(
                f"every device is told {listing(lacking)}, so a live job never takes them from people's records. "
                "State them in the job file, from what is public"
            )
        keys = [label_key(name) for name in settings.alternatives]
        traits = tuple(
            Trait(name, tuple(dict.fromkeys(label_key(str(one)) for one in settings.categories[name])))
            for name in settings.traits or ()
        )
        if sum(len(one.categories) for one in traits) > MOST_CATEGORIES or not all(
            t.categories for t in traits
        ):
            raise InputError(
                f"each of data.traits needs a category, and together they may have {MOST_CATEGORIES:,}. "
                "Leave out ids, and make amounts attributes"
            )
        return cls(
            preset=settings.preset,
            slots=max(settings.slots or len(keys), 2 if settings.alternative else len(keys)),
            alternatives=settings.alternatives,
            reference=keys.index(label_key(settings.reference)) if settings.reference else 0,
            attributes=tuple(_attribute(settings, name) for name in settings.attributes),
            traits=traits,
        )

    @property
    def coefficients(self) -> dict[str, float]:
        """Their names, as Biogeme's examples spell them, and how much of its attribute each is for."""
        free = [name for number, name in enumerate(self.alternatives) if number != self.reference]
        tastes = {f"B_{one.name.upper()}": one.scale for one in self.attributes}
        return {f"ASC_{name.upper()}": 1.0 for name in free} | tastes

    def model_options(self) -> dict[str, Any]:
        return {
            "layout": msgspec.json.encode(self).decode(),
            "names": "\n".join(map(cells.tidy, self.coefficients)),
            "alternatives": len(self.alternatives),
            "reference": self.reference,
            "slots": self.slots,
            "start": " ".join(str(one.start) for one in self.attributes),
            "categories": " ".join(str(len(one.categories)) for one in self.traits),
            **(TRIP_PRIORS if self.preset == "trips" else {}),
        }

    def batch(self, choices: Choices) -> Batch:
        """Matched by name, so a device may know more attributes than the job uses."""
        names, (count, slots) = choices.names, choices.alternative.shape
        if slots > self.slots:
            raise InputError(
                f"a choice has {slots} options, and the model has room for {self.slots}. Raise data.slots"
            )
        known = [label_key(name) for name in self.alternatives]
        kinds = np.zeros((len(names.alternatives) + 1, len(known)), np.float32)  # the last row is for EMPTY
        for number in set(choices.alternative.ravel().tolist()) - {EMPTY}:
            kinds[
                number, _place(label_key(names.alternatives[number]), known, "the model's alternatives")
            ] = 1
        columns = [_place(one.name, names.attributes, "data.attributes") for one in self.attributes]
        attributes = np.zeros((count, self.slots, len(columns)), np.float32)
        attributes[:, :slots] = choices.attributes[:, :, columns] / [one.scale for one in self.attributes]
        alternative = np.zeros((count, self.slots, len(known)), np.float32)
        alternative[:, :slots] = kinds[choices.alternative]
        chosen = np.eye(self.slots, dtype=np.float32)[choices.chosen]
        batch = {"attributes": attributes, "alternative": alternative, "chosen": chosen}
        return batch | ({"traits": self._one_hot(choices)} if self.traits else {})

    def _one_hot(self, choices: Choices) -> Floats:
        """An unseen category has no column, so it adds nothing to any utility."""
        columns = [
            choices.traits[:, _place(one.name, choices.names.traits, "data.traits")] for one in self.traits
        ]
        marks = [
            own[:, None] == np.array(one.categories, object)
            for own, one in zip(columns, self.traits, strict=True)
        ]
        return np.concatenate(marks, axis=1, dtype=np.float32)


def layout_of(manifest: Manifest) -> Layout:
    """As the model uses it: without traits if it reads none."""
    return _parsed(
        str(manifest.settings.get("layout")), any(port.name == "traits" for port in manifest.inputs)
    )


@lru_cache(maxsize=8)
def _parsed(text: str, reads_traits: bool) -> Layout:
    try:
        if msgspec.json.decode(text, type=dict[str, Any]).get("format") != FORMAT:
            raise InputError(
                "the model's layout is in a format that this version cannot read. Upgrade Wayside"
            )
        layout = msgspec.json.decode(text, type=Layout)
    except (msgspec.DecodeError, RecursionError):
        raise InputError(
            "the model does not say what its inputs mean. Let `wayside job submit` export it from the job file"
        ) from None
    return layout if reads_traits else msgspec.structs.replace(layout, traits=())


def _attribute(settings: ChoiceData, name: str) -> Attribute:
    formulas = settings.attributes[name]
    planned = settings.preset == "trips"
    fields = tuple(part.strip() for part in str(formulas).split("+")) if planned else (name,)
    if planned and not all(field.isidentifier() for field in fields):
        raise InputError(
            f"data.attributes.{name} must be a sum of the planner's fields, which is all that phones read"
        )
    only = (
        ()
        if isinstance(formulas, str)
        else tuple(a for a in settings.alternatives if formula_for(formulas, a))
    )
    return Attribute(name, settings.scale[name], settings.start.get(name, 0.0), fields, only)


def _place(name: str, known: Any, where: str) -> int:
    if name not in known:
        raise InputError(
            f"{name!r} is not among {where} ({listing(known) or 'none'}). Describe the data as the job does"
        )
    return int(known.index(name))
