// The messages of fleet_core/protocol/messages.py that a phone sends or acts on. Each is an array that
// starts with its tag. Later fields and unknown tags are passed over, so an app in a cache keeps working.

import { decode, encode } from "@msgpack/msgpack";

export type Bytes = Uint8Array;

/** A message or a frame that is dropped. */
export class ProtocolError extends Error {}

export interface Privacy {
  mode: string;
  epsilon: number | null;
  delta: number;
  unit: string;
  hostile_share: number;
}

export interface Job {
  task: string;
  compression: { keep: number };
  privacy: Privacy;
}

export interface Terms {
  size: number;
  quorum: number;
  tallies: number;
  tallySigma: number;
  count: number;
  turn: number;
  clip: number;
  step: number;
  limit: number;
  bits: number;
  sigma: number;
}

export type Keys = [mask: Bytes];
export type Patch = [bits: number, data: Bytes];
export type Offer = { kind: "offer"; jobId: number; job: Job; artifactSha256: Bytes };
export type Trial = { kind: "trial"; jobId: number; trial: number; openTerms: Terms | null };
export type Relay = { kind: "relay"; jobId: number; cohort: number; sealed: Bytes[] };
export type Unmask = { kind: "unmask"; jobId: number; cohort: number; survivors: Bytes };
export type Abandon = { kind: "abandon"; jobId: number; cohort: number };

export interface Ticket {
  kind: "ticket";
  jobId: number;
  cohort: number;
  trial: number | null;
  base: number;
  terms: Terms;
  seat: number;
  ownKey: Bytes;
  neighbours: Keys[];
  deadlineS: number;
}

export type Incoming =
  | Offer
  | { kind: "model"; jobId: number; version: number; base: number | null; patches: Patch[] }
  | { kind: "serve"; jobId: number; version: number; snapshot: Patch | null }
  | { kind: "train"; jobId: number }
  | { kind: "rest"; jobId: number; trial: number | null }
  | Ticket
  | Relay
  | Unmask
  | Abandon
  | Trial
  | { kind: "finish"; jobId: number };

export type Outgoing = unknown[];

const MAX_REASON = 300;
const MAX_SIGMA = 1e7;
const MAX_NEIGHBOURS = 254;
const COUNT = 2 ** 32 - 1;

export const say = {
  accept: (job: number, version: number | null, served: number | null, leastCohort: number) => [
    2,
    job,
    true,
    version,
    served,
    leastCohort,
  ],
  decline: (job: number, reason: string) => [3, job, reason.slice(0, MAX_REASON)],
  ready: (job: number) => [7, job],
  volunteer: (job: number, keys: Keys, trial: number | null) => [9, job, keys, trial],
  shares: (to: Ticket, sealed: Bytes[], digests: Bytes[], escrow: Bytes, pairDigests: Bytes) => [
    12,
    to.jobId,
    to.cohort,
    sealed,
    digests,
    escrow,
    pairDigests,
  ],
  upload: (to: Ticket, vector: Bytes, tallies: Bytes) => [14, to.jobId, to.cohort, vector, tallies],
  reveal: (to: Ticket, seed: Bytes, shares: Bytes[]) => [16, to.jobId, to.cohort, seed, shares],
  ballot: (job: number, trial: number, tallies: number[]) => [19, job, trial, tallies],
  withdraw: (to: Ticket, reason: string) => [21, to.jobId, to.cohort, reason],
  /** A heartbeat. It says nothing of the battery or of anything else that could tell phones apart. */
  status: () => [22, "idle", "phone", {}],
};

export const encodeBatch = (messages: Outgoing[]): Bytes => encode(messages);

/** All of a batch, or a ProtocolError. */
export function decodeBatch(data: Bytes): Incoming[] {
  try {
    return (decode(data) as any[][]).flatMap((fields) => parse(fields) ?? []);
  } catch {
    throw new ProtocolError("malformed message");
  }
}

function parse([tag, jobId, ...f]: any[]): Incoming | undefined {
  switch (tag) {
    case 1:
      return { kind: "offer", jobId, job: f[0], artifactSha256: f[1] };
    case 5:
      return { kind: "model", jobId, version: f[0], base: f[1], patches: f[2] };
    case 6:
      return { kind: "serve", jobId, version: f[0], snapshot: f[1] };
    case 8:
      return { kind: "train", jobId };
    case 10:
      return { kind: "rest", jobId, trial: f[0] ?? null };
    case 11: {
      const [cohort, trial, base, terms, seat, ownKey, neighbours, deadlineS] = f;
      whole(neighbours.length, 0, MAX_NEIGHBOURS);
      const place = { seat: whole(seat, 0, COUNT), ownKey, neighbours, deadlineS };
      return { kind: "ticket", jobId, cohort, trial, base, terms: parseTerms(terms), ...place };
    }
    case 13:
      return { kind: "relay", jobId, cohort: f[0], sealed: f[1] };
    case 15:
      return { kind: "unmask", jobId, cohort: f[0], survivors: f[1] };
    case 17:
      return { kind: "abandon", jobId, cohort: f[0] };
    case 18:
      return { kind: "trial", jobId, trial: f[0], openTerms: f[1] && parseTerms(f[1]) };
    case 20:
      return { kind: "finish", jobId };
  }
}

/** The privacy maths holds only within these bounds. */
export function parseTerms(fields: number[]): Terms {
  const [size, quorum, tallies, tallySigma = 0, count = 0, turn = 0, ...grid] = fields;
  const [clip = 1, step = 1, limit = 1, bits = 8, sigma = 0] = grid;
  return {
    size: whole(size, 1, 65_535),
    quorum: whole(quorum, 0, COUNT),
    tallies: whole(tallies, 0, 16),
    tallySigma: within(tallySigma, 0, MAX_SIGMA),
    count: whole(count, 0, COUNT),
    turn: whole(turn, 0, COUNT),
    clip: within(clip, Number.MIN_VALUE, 1e30),
    step: within(step, Number.MIN_VALUE, 1e30),
    limit: whole(limit, 1, 2 ** 30),
    bits: whole(bits, 2, 32),
    sigma: within(sigma, 0, MAX_SIGMA),
  };
}

function within(value: number, least: number, most: number): number {
  if (typeof value !== "number" || !(least <= value && value <= most)) throw new RangeError();
  return value;
}

const whole = (value: number, least: number, most: number) =>
  within(Number.isInteger(value) ? value : NaN, least, most);
