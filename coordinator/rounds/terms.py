"""Chooses a cohort's grid, ring and noise, and reads a sum back from them."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from coordinator.aggregation.sums import CohortSum
from fleet_core.job.spec import LEAST_COHORT, Job, Privacy
from fleet_core.kernels.prune import Mask
from fleet_core.privacy import release
from fleet_core.privacy.accountant import share_sigma
from fleet_core.protocol.messages import MAX_SIGMA, Terms
from fleet_core.secure_sum.collector import Opened

RANGE = 3.5  # of the grid without noise, in root-mean-square values of an update at the clip
NOISED_RANGE = 8
MOST_SUM = 2**31 - 1  # in a ring of 32 bits
# Rounding adds to the sensitivity. With this many steps to the root mean square it adds 1% and 3%.
NOISED_RESOLUTION = {"device": 4, "subject": 32}
TALLY_SHARE = 0.05  # of a round's budget, for the count of clipped updates
TAIL = 7.0  # standard deviations of noise that the ring and the norm bound allow for


def quorum_for(size: int, least: int = LEAST_COHORT) -> int:
    """Two thirds: more would give up too easily, and fewer would need more noise from each member."""
    return min(max(math.ceil(2 * size / 3), least, LEAST_COHORT), size)


def update_terms(job: Job, size: int, quorum: int, mask: Mask, clip: float, rho: float) -> Terms:
    privacy, count = job.privacy, mask.count
    terms = Terms(size, quorum, release.update_tallies(privacy), count=count, turn=mask.turn, clip=clip)
    typical = clip / math.sqrt(count)
    if not privacy.noised and privacy.unit == "device":
        limit = 2 ** (job.compression.upload_bits - 1) - 1
        limit = min(limit, MOST_SUM // size)
        widest = clip if privacy.clip else RANGE * typical
        return _with_ring(replace(terms, step=widest / limit, limit=limit))
    if privacy.noised and terms.tallies:
        terms = _with_tally_noise(terms, privacy, TALLY_SHARE * rho)
        rho *= 1 - TALLY_SHARE
    # A job that fixes its clip may put all of an update's norm in a few values.
    reach = math.sqrt(count) if privacy.clip else NOISED_RANGE
    resolution = float(NOISED_RESOLUTION[privacy.unit])
    for _ in range(32):  # coarser, until the sum fits in 32 bits
        limit = math.ceil(reach * resolution * _units(privacy))
        terms = replace(terms, step=typical / resolution, limit=limit)
        if privacy.noised:
            sensitivity = release.vector_sensitivity(terms, privacy)
            terms = replace(
                terms, sigma=share_sigma(rho, sensitivity, release.sure_shares(terms, privacy), count)
            )
        terms = _with_ring(terms)
        if terms.bits <= 32 and terms.sigma <= MAX_SIGMA:
            break
        resolution /= 2
    return terms


def vote_terms(privacy: Privacy, size: int, quorum: int, rho: float) -> Terms:
    terms = Terms(size, quorum, release.vote_tallies(privacy))
    return _with_tally_noise(terms, privacy, rho) if privacy.noised else terms


def read_sum(
    opened: Opened, survivors: Sequence[str], terms: Terms, privacy: Privacy, mask: Mask, staleness: float
) -> CohortSum:
    members, clip = len(survivors), terms.clip * _units(privacy)
    scale = terms.step / clip / members
    signal = members * _units(privacy) * release.vector_sensitivity(terms, privacy)
    sigma = terms.sigma * math.sqrt(members)
    # |signal + noise|^2 is |signal|^2, a Gaussian cross term, and a chi-square (Laurent and Massart 2000).
    chi_square = terms.count + TAIL * math.sqrt(2 * terms.count) + TAIL**2
    bound = math.sqrt(signal**2 + 2 * TAIL * signal * sigma + sigma**2 * chi_square)
    return CohortSum(
        survivors=tuple(survivors),
        mean=opened.vector.astype(np.float32) * np.float32(scale),
        mask=mask,
        clip=clip,
        bound=bound * scale * (1 + 1e-4),
        noise=sigma * math.sqrt(terms.count) * scale,
        clipped_share=float(opened.tallies[0]) / release.TALLY_ONE / members if terms.tallies else None,
        staleness=staleness,
    )


def _units(privacy: Privacy) -> int:
    return privacy.subjects if privacy.unit == "subject" else 1


def _with_tally_noise(terms: Terms, privacy: Privacy, rho: float) -> Terms:
    sensitivity, shares = release.tally_sensitivity(terms, privacy), release.sure_shares(terms, privacy)
    return replace(terms, tally_sigma=share_sigma(rho, sensitivity, shares, terms.tallies))


def _with_ring(terms: Terms) -> Terms:
    largest = terms.size * terms.limit + TAIL * terms.sigma * math.sqrt(terms.size)
    return replace(terms, bits=math.ceil(largest).bit_length() + 1)
