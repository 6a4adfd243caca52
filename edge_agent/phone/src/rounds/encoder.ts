// Turns an update or a vote into the integers that go under the masks: prune, clip, round, add noise
// (edge_agent/rounds/encoder.py). A phone is in jobs with noise only, so it keeps no residual.

import { TALLY_ONE, vectorSensitivity } from "../privacy/accountant";
import { addNoise } from "../privacy/noise";
import { fraction } from "../privacy/random";
import type { Terms } from "../protocol/messages";
import type { Integers } from "../sum/ring";

const ATTEMPTS = 64; // at rounding within the bound; each succeeds at least 39% of the time
const MARGIN = 1 - 2 ** -22;

export const fits = (terms: Terms, shared: number, keep: number, vote: boolean): boolean =>
  terms.tallies === 1 && terms.count === (vote ? 0 : Math.ceil(shared * keep));

export function encodeUpdate(update: Float32Array, terms: Terms): Integers {
  const kept = prune(update, terms);
  const length = norm(kept);
  const factor = length > terms.clip ? (terms.clip / length) * MARGIN : 1;
  const steps = kept.map((value) => (Number.isFinite(length) ? (value * factor) / terms.step : 0));
  return noised(roundWithin(steps, terms), Number(!(length <= terms.clip)), terms);
}

export const encodeVote = (gain: number, terms: Terms): Integers => noised(new Int32Array(), gain, terms);

/** Evenly spaced weights, which move along with each turn. */
export function prune(update: Float32Array, { count, turn }: Terms): Float64Array {
  const offset = Number((BigInt(turn) * BigInt(count)) % BigInt(update.length));
  return Float64Array.from(
    { length: count },
    (_, at) => update[Math.floor((at * update.length + offset) / count)],
  );
}

/** Unbiased rounding, drawn again until the norm is within what the ledger is charged for. */
export function roundWithin(steps: Float64Array, terms: Terms): Int32Array {
  const limited = steps.map((value) => Math.min(Math.max(value, -terms.limit), terms.limit));
  const bound = vectorSensitivity(terms) * MARGIN;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const rounded = Int32Array.from(limited, (value) => Math.floor(value + fraction()));
    if (norm(rounded) <= bound) return rounded;
  }
  const shrink = Math.min(bound / norm(limited), 1);
  return Int32Array.from(limited, (value) => Math.trunc(value * shrink));
}

function noised(vector: Int32Array, tally: number, terms: Terms): Integers {
  const tallies = Int32Array.of(Math.round(Math.min(Math.max(tally || 0, -1), 1) * TALLY_ONE));
  if (vector.length) addNoise(vector, terms.sigma);
  addNoise(tallies, terms.tallySigma);
  return { vector, tallies };
}

function norm(values: Iterable<number>): number {
  let squares = 0;
  for (const value of values) squares += value * value;
  return Math.sqrt(squares);
}
