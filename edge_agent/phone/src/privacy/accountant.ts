// What a ticket's terms cost, in zCDP, when the unit is the whole device (fleet_core/privacy).

import type { Privacy, Terms } from "../protocol/messages";

export const TALLY_ONE = 256; // a tally is a number from -1 to 1, in these steps
const MIN_SHARE_SIGMA = 0.5;
const ROUNDING = 1 + 1e-12; // floating-point error must fall on the safe side
const ORDERS = [
  ...Array.from({ length: 99 }, (_, at) => 1 + (at + 1) / 10),
  ...Array.from({ length: 53 }, (_, at) => 11 + at),
  ...[128, 256, 512, 1024],
];

/** Epsilon for the whole job. */
export const budgetOf = (privacy: Privacy): number =>
  privacy.epsilon || (privacy.mode === "private" ? 8 : Infinity);

/** The epsilon at `delta` of releases whose rhos add up to `rho`. */
export function epsilonFor(rho: number, delta: number): number {
  const at = (order: number) =>
    order * rho + (Math.log1p(-1 / order) - Math.log(delta * order) / (order - 1));
  return rho === 0 ? 0 : Math.max(Math.min(...ORDERS.map(at)), 0) * ROUNDING;
}

/** How far the phone can move the summed vector, in steps and after rounding. */
export function vectorSensitivity({ clip, step, count }: Terms): number {
  const [steps, root] = [clip / step, Math.sqrt(count)];
  return Math.min(Math.sqrt(steps ** 2 + count / 4 + steps + root / 2), steps + root);
}

/** The cost of one upload. Infinite if any part of it goes without noise. */
export function releaseRho(terms: Terms, privacy: Privacy): number {
  const shares = Math.max(terms.quorum - Math.ceil(privacy.hostile_share * terms.size), 1);
  return (
    discreteSumRho(vectorSensitivity(terms), terms.sigma, shares, terms.count) +
    discreteSumRho(TALLY_ONE * Math.sqrt(terms.tallies), terms.tallySigma, shares, terms.tallies)
  );
}

function discreteSumRho(sensitivity: number, sigma: number, shares: number, dimension: number): number {
  if (!dimension) return 0;
  if (!(sigma >= MIN_SHARE_SIGMA)) return Infinity;
  let tau = 0; // a sum of discrete Gaussians is not quite a discrete Gaussian; this bounds the difference
  for (let k = 1; k < shares; k++) tau += 10 * Math.exp((-2 * Math.PI ** 2 * sigma ** 2 * k) / (k + 1));
  const ratio = sensitivity / (Math.sqrt(shares) * sigma);
  return Math.min(ratio ** 2 + 2 * tau * dimension, (ratio + tau * Math.sqrt(dimension)) ** 2) / 2;
}
