// The 127-bit seeds behind every mask, their shares, and the keys they give (fleet_core/secure_sum/seeds.py).

import { ctr } from "@noble/ciphers/aes.js";
import { x25519 } from "@noble/curves/ed25519.js";
import { bytesToNumberBE, numberToBytesBE } from "@noble/curves/utils.js";
import { blake2b } from "@noble/hashes/blake2.js";
import { below } from "../privacy/random";
import { type Bytes, ProtocolError } from "../protocol/messages";

export const SEED_BYTES = 16;
const PRIME = 2n ** 127n - 1n;

export const newSeed = (): Bytes => numberToBytesBE(below(PRIME), SEED_BYTES);

/** Shamir's shares: a random polynomial through the seed, at 1, 2, and so on. */
export function split(seed: Bytes, holders: number, threshold: number): Bytes[] {
  const coefficients = [...Array.from({ length: threshold - 1 }, () => below(PRIME)), bytesToNumberBE(seed)];
  const at = (x: bigint) => coefficients.reduce((value, next) => (value * x + next) % PRIME, 0n);
  return Array.from({ length: holders }, (_, place) => numberToBytesBE(at(BigInt(place + 1)), SEED_BYTES));
}

export function derive(secret: Bytes, purpose: string): Bytes {
  const personalization = new TextEncoder().encode(purpose.padEnd(16, "\0"));
  return blake2b(new Uint8Array(), { key: secret, dkLen: 32, personalization });
}

export const digest = (secret: Bytes): Bytes => derive(secret, "digest").slice(0, SEED_BYTES);
export const newKeys = () => x25519.keygen();

/** `data` under AES-CTR from a counter of zero, with a key that serves this one purpose. */
export const enciphered = (secret: Bytes, purpose: string, data: Bytes): Bytes =>
  ctr(derive(secret, purpose).slice(0, 16), new Uint8Array(16)).encrypt(data);

export function agree(own: Bytes, theirs: Bytes): Bytes {
  try {
    return x25519.getSharedSecret(own, theirs);
  } catch {
    throw new ProtocolError("unusable key");
  }
}
