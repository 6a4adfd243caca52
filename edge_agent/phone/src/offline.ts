// The service worker: keeps the app and the city's map, so that both open without a network.
// It never sees to a POST, so no search and no trip ends up in a cache.

declare const VERSION: string;
declare const FILES: string[];

const worker = self as any;
const CITY = ["/trips/info", "/trips/map"];
const PATIENCE_MS = 4000; // with a network that is there but does not answer

worker.addEventListener("install", (event: any) =>
  event.waitUntil(caches.open(VERSION).then((cache) => cache.addAll([...FILES, ...CITY]))),
);

// A new version waits until the old one's tabs have closed, as they may still need its files.
worker.addEventListener("activate", (event: any) => event.waitUntil(takeOver()));

worker.addEventListener("fetch", (event: any) => {
  const path = new URL(event.request.url).pathname;
  if (event.request.method !== "GET") return;
  if (FILES.includes(path)) event.respondWith(kept(path).then((held) => held ?? fetch(event.request)));
  if (CITY.includes(path)) event.respondWith(freshest(path));
});

const kept = (path: string) => caches.match(path, { cacheName: VERSION, ignoreVary: true });

async function takeOver(): Promise<void> {
  for (const name of await caches.keys()) if (name !== VERSION) await caches.delete(name);
  await worker.clients.claim();
}

async function freshest(path: string): Promise<Response> {
  const [held, asked] = [await kept(path), fetch(path).catch(() => Response.error())];
  const late = new Promise<Response>((giveUp) => held && setTimeout(giveUp, PATIENCE_MS, Response.error()));
  const response = await Promise.race([asked, late]);
  if (!response.ok) return held ?? response;
  if (await caches.has(VERSION)) await (await caches.open(VERSION)).put(path, response.clone());
  return response;
}
