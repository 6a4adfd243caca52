"""Ranks places for a person by nearness to their own, by popularity, and by embeddings.

As in PREFER (Guo et al. 2021) and FPL (Anelli et al. 2021), places' embeddings are shared and a person's are not. Here
a person's embedding is the sum of their places', so it is never stored. Each district has a space of its own: one
space for all would spend its axes on telling cities apart. An example is one person in one district.
"""

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from fleet_core.ranking import AFFINITY_GAIN, BUSY, SCALES_KM, START
from model_export.recipe import Recipe

MOST_WEIGHTS = 4_000_000


class Ranker(nn.Module):
    def __init__(self, districts: int, slots: int, dimensions: int) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.tensor(START[: len(START) - (not dimensions)]))
        self.information = nn.Parameter(torch.zeros(len(self.coefficients), len(self.coefficients)))
        self.visitors = nn.Parameter(torch.zeros(districts, slots))
        self.embeddings = (
            nn.Parameter(torch.randn(districts, slots, dimensions) / 1e3) if dimensions else None
        )

    def forward(self, district: Tensor, nearness: Tensor, visited: Tensor) -> Tensor:
        """(examples, slots) scores, from (examples,), (examples, slots, scales) and (examples, slots)."""
        visitors = nn.functional.embedding(district, self.visitors)
        terms = [visitors, (visitors - BUSY).relu()]
        if self.embeddings is not None:
            places = nn.functional.embedding(district, self.embeddings.flatten(1))
            places = places.unflatten(1, self.embeddings.shape[1:])
            person = visited[:, None, :] @ places
            affinity = AFFINITY_GAIN * (places @ person.transpose(1, 2))[:, :, 0]
            terms.append(((1 + affinity.relu()) / (1 + (-affinity).relu())).log())
        scores = (torch.cat([nearness, torch.stack(terms, 2)], 2) * self.coefficients).sum(2)
        return scores + 0 * self.information.sum()  # the exporter gives no span to what is unused


def ranker(dimensions: int = 8, districts: int = 2, slots: int = 512, catalogue: str = "") -> Recipe:
    """The task gives all but `dimensions`. `catalogue` is the digest of the list of places."""
    if not (isinstance(dimensions, int) and 0 <= dimensions <= 64):
        raise InputError(f"options.dimensions is {dimensions!r}. Give a whole number from 0 to 64")
    dimensions = min(dimensions, slots)
    if districts * slots * (dimensions + 1) > MOST_WEIGHTS:
        raise InputError(
            f"{districts * slots:,} places with {dimensions} dimensions need over {MOST_WEIGHTS:,} weights. "
            "Lower options.dimensions, or give the places of a smaller area"
        )
    rules = "coefficients:newton:information visitors:total" + " embeddings:subspace" * bool(dimensions)
    return Recipe(
        module=Ranker(districts, slots, dimensions),
        loss=lambda scores, wanted: -(scores.log_softmax(1) * wanted).sum(1).mean(),
        inputs={
            "district": torch.arange(3) % districts,
            "nearness": torch.randn(3, slots, len(SCALES_KM)),
            "visited": torch.rand(3, slots),
        },
        targets={"wanted": torch.rand(3, slots).softmax(1)},
        optimizer="sgd",
        task="places",
        settings={"server": "pooling", "rules": rules, "catalogue": catalogue},
    )


def nearby(districts: int = 2, slots: int = 512, catalogue: str = "") -> Recipe:
    """With no embeddings, whose sums would drown in privacy noise."""
    return ranker(0, districts, slots, catalogue)


MODELS = {"places-embedded": ranker, "places-nearby": nearby}
