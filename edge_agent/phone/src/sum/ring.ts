// A vector and its tallies as integers that wrap around, under masks (fleet_core/secure_sum/ring.py).

import type { Bytes, Terms } from "../protocol/messages";
import { pack, unpack } from "../protocol/packing";
import { enciphered } from "./seeds";

export interface Integers {
  vector: Int32Array;
  tallies: Int32Array;
}

export class Ring {
  private readonly vector: Uint32Array;
  private readonly tallies: Uint32Array;

  constructor(
    private readonly terms: Terms,
    integers: Integers,
  ) {
    this.vector = Uint32Array.from(integers.vector);
    this.tallies = Uint32Array.from(integers.tallies);
  }

  addMask(secret: Bytes, negative: boolean): void {
    const width = this.terms.bits <= 8 ? 8 : this.terms.bits <= 16 ? 16 : 32;
    const zeros = new Uint8Array(4 * this.tallies.length + (width / 8) * this.vector.length);
    const stream = enciphered(secret, "mask", zeros);
    const add = (lane: Uint32Array, words: Bytes, bits: number) =>
      unpack(words, bits, lane.length).forEach((word, at) => (lane[at] += negative ? -word : word));
    add(this.tallies, stream, 32);
    add(this.vector, stream.subarray(4 * this.tallies.length), width);
  }

  packed(): [vector: Bytes, tallies: Bytes] {
    return [pack(this.vector, this.terms.bits), pack(this.tallies, 32)];
  }
}
