// The model's own thread, so that loading and training never stall the map.

import { env } from "onnxruntime-web/wasm";
import { Engine } from "./engine";

declare const WASM_PATH: string;

env.wasm.numThreads = 1;
env.wasm.wasmPaths = { wasm: WASM_PATH };

const engines = new Map<string, Engine>(); // by the digest of their graphs
let turn = Promise.resolve();

onmessage = ({ data: { key, method, args }, ports: [answer] }) => {
  turn = turn.then(async () => {
    try {
      if (method !== "open") answer.postMessage({ value: await (engines.get(key) as any)[method](...args) });
      else {
        engines.set(key, engines.get(key) ?? (await Engine.open(args[0], args[1], args[2])));
        answer.postMessage({});
      }
    } catch (error) {
      answer.postMessage({ error: String(error) });
    }
  });
};
