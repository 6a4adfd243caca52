// Lets the tests call the app's protocol and model code in Node: one call a line, as MessagePack in hex.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { decode, encode } from "@msgpack/msgpack";
import { env } from "onnxruntime-web/wasm";
import { Engine } from "./src/model/engine";
import { readLayout } from "./src/model/layout";
import { rank } from "./src/model/ranking";
import { epsilonFor, releaseRho } from "./src/privacy/accountant";
import { addNoise } from "./src/privacy/noise";
import { charged, objection } from "./src/privacy/policy";
import { Endpoint } from "./src/protocol/endpoint";
import { parseTerms } from "./src/protocol/messages";
import { applyPatches } from "./src/protocol/packing";
import { Device } from "./src/rounds/device";
import { encodeUpdate, prune } from "./src/rounds/encoder";
import * as graph from "./src/sum/graph";
import { Ring } from "./src/sum/ring";

let engine, endpoint, device, accounts;
const floats = (values) => Float32Array.from(values);

const calls = {
  epsilonFor,
  objection,
  rank,
  graph: (seat, size, degree, seats) => [
    graph.neighboursOf(seat, size, degree),
    graph.connected(seats, size, degree),
  ],
  releaseRho: (terms, privacy) => releaseRho(parseTerms(terms), privacy),
  applyPatches: (base, patches, size) => [...applyPatches(base && floats(base), patches, size)],
  prune: (update, terms) => [...prune(floats(update), parseTerms(terms))],
  encodeUpdate(update, terms, times) {
    const encoded = Array.from({ length: times }, () => encodeUpdate(floats(update), parseTerms(terms)));
    return encoded.map(({ vector, tallies }) => [...vector, ...tallies]);
  },
  noise(count, sigma) {
    const values = new Int32Array(count);
    addNoise(values, sigma);
    return [...values];
  },
  masked(terms, vector, tallies, masks) {
    const ring = new Ring(parseTerms(terms), { vector, tallies });
    for (const [secret, negative] of masks) ring.addMask(secret, negative);
    return ring.packed();
  },
  async open(manifest, step, infer) {
    env.wasm.numThreads = 1;
    env.wasm.wasmBinary = readFileSync("node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm");
    engine = await Engine.open(readLayout(manifest), step, infer);
  },
  update: async (base, choices) => [...(await engine.update(floats(base), choices))],
  vote: (candidate, served, choices) => engine.vote(floats(candidate), floats(served), choices),
  appraise: (served, choices, options) => engine.appraise(floats(served), choices, options),
  /** A whole device whose every update is `update`. Its ledger lasts until the next boot. */
  async boot(fleet, name, secret, coordinatorKey, policy, update) {
    const signer = await crypto.subtle.importKey("pkcs8", secret, "Ed25519", false, ["sign"]);
    const learner = { shared: update.length, update: async () => floats(update), vote: async () => 0 };
    const charge = async (job, privacy, rho) =>
      void (accounts = charged(accounts, policy, job, privacy, rho));
    accounts = {};
    device = new Device(async () => learner, { policy, charge, gate: () => true, wake() {} });
    endpoint = new Endpoint({ fleet, name, signer, coordinatorKey }, device);
  },
  receive: (frame, now) => endpoint.receive(frame, now),
  poll: (now) => endpoint.poll(now),
  state: () => ({
    accounts,
    dropped: endpoint.dropped,
    served: [...(device.participants.get(1)?.served?.weights ?? [])],
  }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...given] = decode(Uint8Array.from(Buffer.from(line, "hex")));
  const answer = await (async () => ({ value: await calls[name](...given) }))().catch((error) => ({
    error: `${error}`,
  }));
  console.log(Buffer.from(encode(answer)).toString("hex"));
}
