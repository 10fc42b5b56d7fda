// Node loads this module before a launched agent, with `--import`. It loads the SDK and installs the module hooks.

import { realpathSync } from "node:fs";
import module from "node:module";
import { pathToFileURL } from "node:url";
import "./crashes.mjs";

if (!module.register && !module.registerHooks) {
  console.error(`Node ${process.version} is too old to run agents; install Node 20.6 or later`);
  process.exit(1);
}

const { CHIDORI_SOURCE_ROOT, CHIDORI_PINNED_ROOT, CHIDORI_NODE_SDK: sdk } = process.env;

function real(path) {
  try {
    return realpathSync(path);
  } catch {
    return path; // A deploy may have removed the folder.
  }
}

// Node names modules by their real paths, and the SDK compares those with these two folders to find call sites.
const root = (process.env.CHIDORI_SOURCE_ROOT = real(CHIDORI_SOURCE_ROOT));
const pinned = (process.env.CHIDORI_PINNED_ROOT = real(CHIDORI_PINNED_ROOT));

// Load the SDK first, because it loads faster without the hooks.
if (sdk) await import(pathToFileURL(`${sdk}/dist/preload.js`));

// Node 26 deprecates `register`. Earlier releases lack `registerHooks`, or have faults in it.
if (Number.parseInt(process.versions.node) >= 26) {
  const hooks = await import("./hooks.mjs");
  hooks.initialize({ root, pinned, sdk });
  await hooks.loadTranspiler(); // These hooks cannot wait for an import.
  module.registerHooks(hooks.inThisThread);
} else {
  module.register("./hooks.mjs", import.meta.url, { data: { root, pinned, sdk } });
}
