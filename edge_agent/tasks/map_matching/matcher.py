"""A trained matcher: each operator's encoder and the middle's decoder, on the agent's engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edge_agent.tasks.map_matching.guides import guide_for
from edge_agent.tasks.map_matching.search import consensus, draw_routes
from edge_agent.tasks.map_matching.slots import trip_input, windows
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trip
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats, Indices
from fleet_core.artifact.folder import Artifact, load_artifact, save_artifact
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.map_matching import SLOTS

ENCODER, DECODER, OPERATORS = "encoder", "decoder", "operators"


def with_weights(part: Artifact, manifest: Manifest, weights: Floats) -> Artifact:
    """A serving part with the weights of the same names from a trained model."""
    places = {span.name: span.place for span in manifest.spans}
    return replace(part, weights=np.concatenate([weights[places[span.name]] for span in part.manifest.spans]))


@dataclass(frozen=True)
class Model:
    """The exports of a model's parts `encoder` and `step`. It fits any map, since no weight belongs to a place."""

    encoder: Artifact
    decoder: Artifact
    own: Mapping[str, Artifact] = field(default_factory=dict)  # encoders of operators that trained their own

    def trained(
        self, manifest: Manifest, weights: Floats, own: Mapping[str, Floats] | None = None
    ) -> "Model":
        """With weights laid out as `manifest` says, from the part `split` or `whole`."""
        encoders = {name: with_weights(self.encoder, manifest, its) for name, its in (own or {}).items()}
        encoder, decoder = (with_weights(part, manifest, weights) for part in (self.encoder, self.decoder))
        return Model(encoder, decoder, encoders)

    def save(self, folder: Path) -> None:
        save_artifact(self.encoder, folder / ENCODER)
        save_artifact(self.decoder, folder / DECODER)
        for name, encoder in self.own.items():
            save_artifact(encoder, folder / OPERATORS / name)

    @staticmethod
    def load(folder: Path) -> "Model":
        if not (folder / DECODER).is_dir():
            raise InputError(
                f"{folder}: not a trained matcher. Give the folder `matcher` that training wrote"
            )
        own = {each.name: load_artifact(each) for each in sorted((folder / OPERATORS).glob("*/"))}
        return Model(load_artifact(folder / ENCODER), load_artifact(folder / DECODER), own)


def feature_map(encode: Callable[[Floats], Floats], slots: Floats) -> Floats:
    """What an operator adds to the sum: (slots, CHANNELS). A long trip is encoded in windows that overlap."""
    cover = windows(len(slots))
    maps = encode(np.stack([slots[first : first + SLOTS] for first, _ in cover]))
    return np.concatenate(
        [m[own.start - first : own.stop - first] for m, (first, own) in zip(maps, cover, strict=True)]
    )


class Matcher:
    def __init__(self, streets: Streets, model: Model) -> None:
        self.streets, self.model = streets, model
        self.guide = guide_for(streets, model.decoder.manifest.settings)
        self._encoder, self._decoder = Engine(model.encoder), Engine(model.decoder)
        self._hidden = model.decoder.manifest.inputs[-1].shape[0]

    def __call__(self, trip: Trip) -> Indices:
        """The route's edges, from however many operators saw the trip. Empty if none did."""
        maps = [self.encode(trip, operator) for operator in trip.traces]
        return self.decode(np.sum(maps, axis=0)) if maps else np.empty(0, np.int64)

    def encode(self, trip: Trip, operator: str) -> Floats:
        """The operator's part."""
        weights = self.model.own.get(operator, self.model.encoder).weights
        return feature_map(
            lambda slots: self._encoder.predict(weights, {"slots": slots}), trip_input(trip, operator)
        )

    def decode(self, total: Floats) -> Indices:
        """The middle's part, from the summed feature map alone."""
        weights = self.model.decoder.weights
        routes = draw_routes(
            self.guide, lambda batch: self._decoder.predict(weights, batch), self._hidden, total
        )
        return consensus(routes, self.streets.roads.length_m)
