// Every HTTPS call that the app makes. None of them takes a choice.

import { decode } from "@msgpack/msgpack";
import type { Bytes } from "./protocol/messages";

export type Mode = "walk" | "bike" | "car" | "transit";
export type Point = { lat: number; lon: number };
export type Place = Point & { name: string; kind?: string; detail?: string };
export type Bounds = [south: number, west: number, north: number, east: number];

export interface City {
  bounds: Bounds;
  first_day: string | null;
  last_day: string | null;
  now: string;
  default_depart: string;
  attribution: string;
}

export interface Leg {
  mode: string;
  depart: string;
  arrive: string;
  distance_m: number;
  origin: Place;
  destination: Place;
  line: string;
  streets: { name: string; distance_m: number }[];
  route: { name: string; long_name: string; color: string | null; agency: string; headsign: string } | null;
  stops: Place[];
  delay_s: number | null;
}

export interface Option {
  mode: Mode;
  summary: string;
  depart: string;
  arrive: string;
  duration_s: number;
  wait_s: number;
  walk_m: number;
  distance_m: number;
  transfers: number;
  cost: number;
  congestion_cost: number;
  live: boolean;
  legs: Leg[];
}

export type Plan = { currency: string; notes: string[]; options: Option[] };

export interface BaseMap {
  roads: Record<string, string[]>;
  rail: string[];
  rivers: string[];
  water: string[][];
  parks: string[][];
  labels: (Point & { name: string; kind: string; angle: number; rank: number })[];
}

export type Graphs = { format: number; manifest: Bytes; step: Bytes; infer: Bytes };
export type Served = { format: number; job: number; version: number; graphs_sha256: string; weights: Bytes };
export type Welcome = { fleet: string; name: string; coordinator_key: string };

/** The message is for the traveller. Status 0: the service was not reached. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

const PATIENCE_MS = 30_000;

async function call(path: string, body?: object): Promise<Response> {
  const posted = body && {
    method: "POST",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(path, { ...posted, credentials: "omit", signal }).catch(() => {
    throw new Refusal(0, "The service cannot be reached. Check your connection, and try again.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.error ?? "The service has a problem. Try again in a moment.");
}

const json = async <T>(path: string, body?: object): Promise<T> => (await call(path, body)).json();
const point = ({ lat, lon }: Point) => ({ lat, lon });
const base64 = (bytes: Bytes) => btoa(String.fromCharCode(...bytes));

async function packed<T extends { format: number }>(path: string): Promise<T | null> {
  const response = await call(path);
  if (response.status === 204) return null;
  const record = decode(await response.arrayBuffer()) as T;
  if (record.format !== 1) throw new Refusal(response.status, "Close and reopen the app to update it.");
  return record;
}

export const service = {
  city: () => json<City>("/trips/info"),
  baseMap: () => json<BaseMap>("/trips/map"),
  search: async (text: string) =>
    (await json<{ places: Place[] }>("/trips/search", { text, limit: 6 })).places,
  nearest: (at: Point) => json<Place>("/trips/nearest", point(at)),
  plan: (origin: Point, destination: Point, depart?: string) =>
    json<Plan>("/trips/plan", { origin: point(origin), destination: point(destination), depart }),
  served: () => packed<Served>("/v1/model"),
  graphs: async (job: number) => (await packed<Graphs>(`/v1/graphs/${job}`))!,
  join: (publicKey: Bytes, proof: Bytes, code: string | null) =>
    json<Welcome>("/v1/phones", { public_key: base64(publicKey), proof: base64(proof), code }),
  leave: (name: string, proof: Bytes) => call("/v1/departures", { name, proof: base64(proof) }),
};
