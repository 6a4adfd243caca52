// Uniform numbers from the browser's cryptographic generator.

const pool = new Uint32Array(1024);
let used = pool.length;

function word(): number {
  if (used === pool.length) {
    crypto.getRandomValues(pool);
    used = 0;
  }
  return pool[used++];
}

/** From 0 up to but without 1. */
export const fraction = (): number => word() / 2 ** 32;

/** From 0 up to but without `bound`, each exactly as likely. */
export function below(bound: bigint): bigint {
  const bits = (bound - 1n).toString(2).length;
  for (;;) {
    let value = 0n;
    for (let have = 0; have < bits; have += 32) value = (value << 32n) | BigInt(word());
    if ((value = BigInt.asUintN(bits, value)) < bound) return value;
  }
}
