// Integers of 1 to 32 bits each, and the coordinator's quantized models (fleet_core/kernels).

import { type Bytes, type Patch, ProtocolError } from "./messages";

const BLOCK = 64; // values to a scale
const INFINITE_SCALE = 0x7f80;

const packedSize = (count: number, bits: number) => Math.ceil((count * bits) / 8);

/** Bit j of value i is bit `i * bits + j` of a little-endian stream. */
export function pack(values: Uint32Array, bits: number): Bytes {
  const out = new Uint8Array(packedSize(values.length, bits));
  for (let i = 0, at = 0; i < values.length; i++)
    for (let j = 0; j < bits; j++, at++) out[at >>> 3] |= ((values[i] >>> j) & 1) << (at & 7);
  return out;
}

export function unpack(data: Bytes, bits: number, count: number): Uint32Array {
  const values = new Uint32Array(count);
  for (let i = 0, at = 0; i < count; i++)
    for (let j = 0; j < bits; j++, at++) values[i] |= ((data[at >>> 3] >> (at & 7)) & 1) << j;
  return values;
}

/** A new vector. With no base, the patches are added to zeros. */
export function applyPatches(base: Float32Array | null, patches: Patch[], size: number): Float32Array {
  const weights = base ? base.slice() : new Float32Array(size);
  const blocks = Math.ceil(size / BLOCK);
  for (const [bits, data] of patches) {
    if (!(bits >= 2 && bits <= 16) || data.length !== 2 * blocks + packedSize(size, bits))
      throw new ProtocolError("a patch of a wrong size");
    const upperHalves = unpack(data, 16, blocks);
    if (upperHalves.some((half) => half >= INFINITE_SCALE))
      throw new ProtocolError("a scale that is not finite");
    const scales = new Float32Array(upperHalves.map((half) => half << 16).buffer);
    const [codes, half] = [unpack(data.subarray(2 * blocks), bits, size), (2 ** bits - 1) / 2];
    for (let i = 0; i < size; i++)
      weights[i] += Math.fround((codes[i] - half) * Math.fround(scales[Math.floor(i / BLOCK)] / half));
  }
  return weights;
}
