// All that the app keeps, in one IndexedDB database. Transactions keep tabs from losing each other's writes.

import { type DBSchema, deleteDB, openDB } from "idb";
import type { Choice } from "./model/layout";
import type { Accounts } from "./privacy/policy";
import type { Graphs, Place, Plan, Served } from "./service";

export interface Settings {
  learn: boolean; // from choices, on this phone
  help: boolean; // to train the shared model
  onlyCharging: boolean;
  onMobileData: boolean;
  lifetimeEpsilon: number;
  code: string | null;
}

/** The last chosen trip, until the traveller says how it went. Nothing else holds a place. */
export type Trip = { choice: number; origin: Place; destination: Place; plan: Plan; chosen: number };

interface Kept {
  settings: Settings;
  keys: CryptoKeyPair;
  name: string; // in the fleet
  ledger: { accounts: Accounts; uploads: number };
  model: { served: Served; graphs: Graphs };
  trip: Trip;
}

interface Schema extends DBSchema {
  kept: { key: string; value: unknown };
  choices: { key: number; value: Choice };
}

const NAME = "wayside";
const FORMAT = 1;
const MOST_CHOICES = 256; // the model learns from no more, so no more are kept
const STRICT = { durability: "strict" } as const;

const otherTabs = new BroadcastChannel(NAME);
const watchers = new Set<() => void>();
let erasing = false;

const database = openDB<Schema>(NAME, FORMAT, {
  upgrade(db) {
    db.createObjectStore("kept");
    db.createObjectStore("choices", { autoIncrement: true });
  },
  async blocking() {
    (await database).close(); // another tab is erasing or upgrading it
    if (!erasing) location.reload();
  },
});

/** `watcher` hears of every change, in this tab or another. */
export function watch(watcher: () => void): void {
  watchers.add(watcher);
  otherTabs.addEventListener("message", watcher);
}

function changed(): void {
  otherTabs.postMessage(null);
  for (const watcher of watchers) watcher();
}

export const read = async <K extends keyof Kept>(key: K) =>
  (await (await database).get("kept", key)) as Kept[K] | undefined;

/** One transaction, on the disk when this returns. If `next` throws, nothing is written. */
export async function change<K extends keyof Kept, V extends Kept[K] | undefined>(
  key: K,
  next: (held: Kept[K] | undefined) => V,
): Promise<V> {
  const transaction = (await database).transaction("kept", "readwrite", STRICT);
  const value = next((await transaction.store.get(key)) as Kept[K] | undefined);
  await Promise.all([transaction.store.put(value, key), transaction.done]);
  changed();
  return value;
}

/** Oldest first. */
export const choices = async (): Promise<Choice[]> => (await database).getAll("choices");

/** With `replaces`, the traveller has changed their mind about an earlier choice. Returns the choice's key. */
export async function addChoice(
  choice: Choice,
  trip: Omit<Trip, "choice">,
  replaces?: number,
): Promise<number> {
  const transaction = (await database).transaction(["kept", "choices"], "readwrite", STRICT);
  const all = transaction.objectStore("choices");
  const key = await all.put(choice, replaces);
  for (const old of (await all.getAllKeys()).slice(0, -MOST_CHOICES)) await all.delete(old);
  await Promise.all([
    transaction.objectStore("kept").put({ ...trip, choice: key }, "trip"),
    transaction.done,
  ]);
  changed();
  return key;
}

/** Forgets the trip's places. Its choice becomes `chosen`, or with null is forgotten too. */
export async function settleTrip(trip: Trip, chosen: number | null): Promise<void> {
  const transaction = (await database).transaction(["kept", "choices"], "readwrite", STRICT);
  const all = transaction.objectStore("choices");
  const choice = await all.get(trip.choice);
  await (choice && chosen !== null ? all.put({ ...choice, chosen }, trip.choice) : all.delete(trip.choice));
  await Promise.all([transaction.objectStore("kept").delete("trip"), transaction.done]);
  changed();
}

/** The database, the cached app and its service worker. Other tabs start afresh. */
export async function erase(): Promise<void> {
  erasing = true;
  await deleteDB(NAME);
  for (const registration of (await navigator.serviceWorker?.getRegistrations()) ?? [])
    await registration.unregister();
  for (const name of await caches.keys()) await caches.delete(name);
}
