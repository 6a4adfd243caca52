// Who masks with whom: seats on a ring, each joined to its nearest, or all to all (fleet_core/secure_sum/graph.py).

import { type Bytes, ProtocolError } from "../protocol/messages";

const range = (count: number) => Array.from({ length: count }, (_, at) => at);

export const isDegree = (size: number, degree: number): boolean =>
  degree >= 2 && (degree === size - 1 || (degree < size - 1 && degree % 2 === 0));

export function neighboursOf(seat: number, size: number, degree: number): number[] {
  const around = range(degree + 1).map((at) => (seat + at - degree / 2 + size) % size);
  return (degree === size - 1 ? range(size) : around).filter((other) => other !== seat);
}

/** Neighbours needed to rebuild a secret: a majority, and three where there are three. */
export const thresholdFor = (degree: number): number => Math.max((degree >> 1) + 1, Math.min(degree, 3));

/** Whether masks still tie these seats, in ascending order, together. */
export function connected(seats: number[], size: number, degree: number): boolean {
  const gaps = seats.map((seat, at) => (seats[at + 1] ?? seats[0] + size) - seat);
  return degree === size - 1 || gaps.filter((gap) => gap > degree >> 1).length <= 1;
}

export function unpackSeats(data: Bytes, size: number): number[] {
  if (data.length !== Math.ceil(size / 8)) throw new ProtocolError("malformed message");
  return range(size).filter((seat) => data[seat >> 3] & (0x80 >> (seat & 7)));
}
