// node bundle.mjs OUT TITLE: bundles the sources into a folder of static files. build.py runs it.

import { createHash } from "node:crypto";
import { cpSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const [out, title] = process.argv.slice(2);
const WASM = "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm";
const COLOUR = "#0b4f5c";

const digest = (...parts) =>
  parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");
const write = (name, content) => writeFileSync(join(out, name), content);
const read = (name) => readFileSync(join(out, name));
const libraries = new Set(["onnxruntime-web"]);

/** Returns the path at which the entry point is served. */
async function bundle(entry, constants = {}, options = {}) {
  const { metafile } = await build({
    entryPoints: [entry],
    outdir: out,
    entryNames: "[name]-[hash]",
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    metafile: true,
    preserveSymlinks: true,
    loader: { ".png": "empty" }, // Leaflet's stock markers, which the app does not use
    define: Object.fromEntries(
      Object.entries(constants).map(([name, value]) => [name, JSON.stringify(value)]),
    ),
    ...options,
  });
  for (const input of Object.keys(metafile.inputs))
    libraries.add(input.match(/^node_modules\/((@.+?\/)?.+?)\//)?.[1]);
  return `/${basename(Object.entries(metafile.outputs).find(([, made]) => made.entryPoint === entry)[0])}`;
}

function licences() {
  const texts = [...libraries]
    .filter(Boolean)
    .sort()
    .map((name) => {
      const folder = join("node_modules", name);
      const { version, license } = JSON.parse(readFileSync(join(folder, "package.json")));
      const file = readdirSync(folder).find((one) => /^licen[cs]e/i.test(one));
      return `${name} ${version} (${license})\n\n${file ? readFileSync(join(folder, file), "utf8") : ""}`;
    });
  return texts.join("\n\n");
}

mkdirSync(out, { recursive: true });
const wasm = `onnxruntime-${digest(readFileSync(WASM)).slice(0, 8)}.wasm`;
cpSync(WASM, join(out, wasm));
for (const icon of ["icon.svg", "icon-192.png", "icon-512.png"]) cpSync(join("src", icon), join(out, icon));

const worker = await bundle("src/model/worker.ts", { WASM_PATH: `/${wasm}` });
const blanks = {
  script: await bundle("src/main.tsx", { WORKER_PATH: worker }, { splitting: true }),
  style: await bundle("src/style.css"),
  title: title.replace(/[&<>"']/g, (sign) => `&#${sign.charCodeAt(0)};`),
};
write(
  "index.html",
  readFileSync("src/index.html", "utf8").replace(/\{(\w+)\}/g, (_, name) => blanks[name]),
);

const icons = [192, 512].flatMap((side) =>
  ["any", "maskable"].map((purpose) => ({
    src: `/icon-${side}.png`,
    sizes: `${side}x${side}`,
    type: "image/png",
    purpose,
  })),
);
const manifest = { id: "/", name: title, start_url: "/", display: "standalone", lang: "en", icons };
write("manifest.json", JSON.stringify({ ...manifest, theme_color: COLOUR, background_color: COLOUR }));

const names = readdirSync(out).sort();
const FILES = names.map((name) => (name === "index.html" ? "/" : `/${name}`));
await bundle(
  "src/offline.ts",
  { VERSION: digest(...names.map(read)), FILES },
  { entryNames: "[name]", format: "iife" },
);
write("licences.txt", licences());
for (const name of names.filter((one) => /\.(js|css|wasm)$/.test(one)))
  write(`${name}.gz`, gzipSync(read(name)));
