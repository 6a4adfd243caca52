// The page's handle on the model's thread, and the copy of the shared model that ranks trips offline.

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, concatBytes } from "@noble/hashes/utils.js";
import { type Graphs, type Option, service } from "../service";
import * as store from "../store";
import type { Appraisal, Engine } from "./engine";
import { figuresOf, readLayout } from "./layout";

declare const WORKER_PATH: string;

export type Model = Pick<Engine, "update" | "vote" | "appraise"> & { shared: number };

let thread: { worker: Worker; broken: Promise<never> } | null = null;

function ask(key: string, method: string, args: unknown[]): Promise<any> {
  if (!thread) {
    const worker = new Worker(WORKER_PATH, { type: "module" });
    thread = { worker, broken: new Promise((_, reject) => (worker.onerror = reject)) };
  }
  const { port1, port2 } = new MessageChannel();
  thread.worker.postMessage({ key, method, args }, [port2]);
  const answer = new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data.value));
  });
  return Promise.race([answer, thread.broken]).finally(() => port1.close());
}

/** Null unless the graphs are those of a model for trips. */
export async function openModel(graphs: Graphs): Promise<Model | null> {
  const layout = readLayout(graphs.manifest);
  if (!layout) return null;
  const key = bytesToHex(sha256(concatBytes(graphs.manifest, graphs.step, graphs.infer)));
  await ask(key, "open", [layout, graphs.step, graphs.infer]).catch((error) => {
    thread = null; // onnxruntime never tries a failed download again, so the next attempt needs a new thread
    throw error;
  });
  return {
    shared: layout.shared,
    update: (...args) => ask(key, "update", args),
    vote: (...args) => ask(key, "vote", args),
    appraise: (...args) => ask(key, "appraise", args),
  };
}

/** Takes up the model in service, and readies it. Whatever fails, the one that is held stays. */
export const refreshModel = (): Promise<void> => takeUpServed().catch(() => {});

async function takeUpServed(): Promise<void> {
  const [held, served] = await Promise.all([store.read("model"), service.served()]);
  if (!served) return;
  const same = held?.served.graphs_sha256 === served.graphs_sha256;
  const graphs = same ? held.graphs : await service.graphs(served.job);
  const known = same && held.served.job === served.job && held.served.version === served.version;
  if (!known && readLayout(graphs.manifest)) await store.change("model", () => ({ served, graphs }));
  await openModel(graphs);
}

/** Null while there is no model. */
export async function appraise(options: Option[], personal: boolean): Promise<Appraisal | null> {
  const held = await store.read("model");
  const model = held && options.length ? await openModel(held.graphs) : null;
  if (!held || !model) return null;
  const weights = new Float32Array(held.served.weights.slice().buffer);
  return model.appraise(weights, personal ? await store.choices() : [], options.map(figuresOf));
}
