// Exact discrete Gaussian noise, by rejection in whole numbers: Canonne, Kamath and Steinke (2020), "The
// Discrete Gaussian for Differential Privacy", algorithms 1 to 3. A phone draws too few values to need tables.

import { below } from "./random";

/** Adds to each value, in place, an integer k drawn with weight `exp(-k**2 / (2 * sigma**2))`. */
export function addNoise(values: Int32Array, sigma: number): void {
  if (!(sigma >= 0.5 && sigma <= 1e7)) throw new RangeError(`sigma must be from 0.5 to 1e7, not ${sigma}`);
  let unit = 1;
  while (!Number.isInteger(sigma * unit)) unit *= 2;
  const [top, bottom] = [BigInt(sigma * unit) ** 2n, BigInt(unit) ** 2n]; // the variance, exactly
  const scale = BigInt(Math.floor(sigma) + 1);
  for (let at = 0; at < values.length;) {
    const candidate = laplace(scale);
    const miss = (candidate < 0n ? -candidate : candidate) * bottom * scale - top;
    if (decays(miss * miss, 2n * top * bottom * scale * scale)) values[at++] += Number(candidate);
  }
}

/** An integer k with weight `exp(-|k| / scale)`. */
function laplace(scale: bigint): bigint {
  for (;;) {
    let magnitude = below(scale);
    if (!decays(magnitude, scale)) continue;
    while (decays(1n, 1n)) magnitude += scale;
    if (below(2n)) return magnitude;
    if (magnitude) return -magnitude;
  }
}

/** True with probability `exp(-top / bottom)`. */
function decays(top: bigint, bottom: bigint): boolean {
  for (; top > bottom; top -= bottom) if (!decays(1n, 1n)) return false;
  let k = 1n;
  while (below(bottom * k) < top) k++;
  return k % 2n === 1n;
}
