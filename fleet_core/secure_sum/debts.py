"""The heavy end of a secure sum: rebuilding seeds, and expanding them into what cancels the masks.

Masks add, so a sum's debts can be settled in any portions, anywhere, and again, with the same result.
"""

from collections.abc import Iterable

from fleet_core.protocol.messages import Debt, Settlement, Terms
from fleet_core.secure_sum import seeds
from fleet_core.secure_sum.ring import Ring

Masks = list[tuple[bytes, bool]]  # seeds, each with whether its mask is subtracted


def masks_in(debt: Debt) -> int:
    return len(debt.partners) or 1


def cancel(ring: Ring, threshold: int, debts: Iterable[Debt], suspects: set[int]) -> bool:
    """Adds to `ring` and to `suspects`. False if some mask cannot be cancelled, which spoils the ring."""
    whole = True
    for debt in debts:
        masks = [(debt.seed, True)] if debt.seed else _recover(debt, threshold, suspects)
        whole = whole and masks is not None
        for seed, negative in masks if masks and whole else ():
            ring.add_mask(seed, negative)
    return whole


def settle(terms: Terms, threshold: int, debts: Iterable[Debt]) -> Settlement:
    ring, suspects = Ring(terms), set[int]()
    whole = cancel(ring, threshold, debts, suspects)
    return Settlement(ring.packed() if whole else None, tuple(sorted(suspects)))


def _recover(debt: Debt, threshold: int, suspects: set[int]) -> Masks | None:
    seed = _rebuild(debt, threshold, suspects)
    if seed is None:
        return [] if debt.promised is None and not debt.partners else None
    if debt.promised is None:
        return _pair_masks(debt, seed, suspects)
    if seeds.digest(seed) == debt.promised:
        return [(seed, True)]
    suspects.add(debt.seat)
    return None


def _pair_masks(debt: Debt, escrow_seed: bytes, suspects: set[int]) -> Masks | None:
    """The masks that a dropped member would have added, if each is the one that its partner used."""
    opened, masks, at_odds = seeds.escrowed(debt.escrow, escrow_seed), [], set()
    for place, partner, digest in debt.partners:
        pair = seeds.at(opened, place)
        masks.append((pair, partner < debt.seat))
        if seeds.digest(pair) != digest:
            at_odds.add(partner)
    if at_odds:  # either side may have lied, but not most partners at once
        suspects |= {debt.seat} if 2 * len(at_odds) > len(masks) else {debt.seat, *at_odds}
    return None if at_odds else masks


def _rebuild(debt: Debt, threshold: int, suspects: set[int]) -> bytes | None:
    """From the revealed shares that match the dealer's digests."""
    true, false = {}, set()
    for place, holder, share, digest in debt.shares:
        if seeds.digest(share) == digest:
            true[place] = share
        else:
            false.add(holder)
    # Either side of a mismatch may have lied. The side that is outnumbered is the likelier.
    suspects |= {debt.seat} if len(false) > len(true) else false
    return seeds.rebuild(dict(list(true.items())[:threshold])) if len(true) >= threshold else None
