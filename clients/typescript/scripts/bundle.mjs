// Builds dist/'s JavaScript. An agent starts anew at each resume, and as a few files it starts in half the time.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const { metafile } = await build({
  // These names are fixed, and all lie directly in dist/, because other code loads the files by path.
  entryPoints: {
    index: "src/index.ts",
    "channel-thread": "src/net/channel-thread.ts", // started by src/net/channel.ts
    preload: "src/preload.ts", // loaded by the daemon's runner
    transpile: "src/transpile.ts", // loaded by the daemon's runner
  },
  outdir: "dist",
  bundle: true,
  splitting: true, // so that the entries share one copy of the run's state
  keepNames: true, // An error's class name is recorded.
  platform: "node",
  format: "esm",
  target: "node20.6",
  mainFields: ["module", "main"],
  external: ["@grpc/proto-loader"], // gRPC loads it only for channelz, which is off.
  banner: {
    js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
  },
  metafile: true,
});

const folders = new Set(
  Object.keys(metafile.inputs).flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
);
const notices = [...folders].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const texts = readdirSync(folder).filter((file) => /^(licen[sc]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...texts.map((file) => readFileSync(`${folder}/${file}`, "utf8"))].join(
    "\n\n",
  );
});
writeFileSync("dist/NOTICES.txt", ["The JavaScript here includes these packages.", ...notices].join("\n\n---\n\n"));
