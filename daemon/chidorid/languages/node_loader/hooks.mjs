// Module hooks that run the daemon's copy of an agent's source as if it lay where it was recorded. So packages and
// the files beside `import.meta.url` are the project's, while the code is the recorded code.
// CommonJS does not go through these hooks, so it runs at the copy's own path.

import { readFileSync, statSync, writeSync } from "node:fs";
import { join, relative } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { compileFunction } from "node:vm";
import { COMPILED_FROM, IMPLIED_ENDINGS } from "./capture-rules.mjs";

const TYPESCRIPT = /\.(m?ts|[jt]sx)$/;

// The source's original folder, the daemon's copy of it, the SDK's folder, and the SDK's TypeScript transpiler.
let root, pinned, sdk, transpile;

export function initialize(data) {
  ({ root, pinned, sdk } = data);
}

export async function loadTranspiler() {
  if (sdk) ({ transpile } = await import(pathToFileURL(`${sdk}/dist/transpile.js`)));
}

// The hooks for `module.registerHooks`. Unlike `module.register`, it also sends `require` through them.
export const inThisThread = {
  resolve: (specifier, context, next) => (isRequire(context) ? next : resolve)(specifier, context, next),
  load(url, context, next) {
    if (isRequire(context)) return next(url, context);
    const loaded = load(url, context, next);
    // Here Node must read a CommonJS module's source itself.
    return loaded.format === "commonjs" && !loaded.source ? next(url, { ...context, format: "commonjs" }) : loaded;
  },
};

// In both hooks, `next` gives a promise under `module.register` and a value under `module.registerHooks`.
export function resolve(specifier, context, next) {
  const parent = pathOf(context.parentURL);
  const original = parent && rebased(parent, pinned, root);
  const parentURL = original ? pathToFileURL(original).href : context.parentURL;
  const isPath = /^(\.\.?(\/|$)|\/|file:)/.test(specifier);
  if (isPath && !parent?.includes("/node_modules/")) {
    const url = new URL(specifier, parentURL);
    const paths = candidates(fileURLToPath(url));
    const recorded = paths.find(pinnedCopyOf);
    if (recorded) {
      const path = isCommonJs(pinnedCopyOf(recorded)) ? pinnedCopyOf(recorded) : recorded;
      return { url: pathToFileURL(path).href + url.search, shortCircuit: true };
    }
    const onDisk = paths.find(isFile);
    if (onDisk) {
      if (parent && pinnedCopyOf(original ?? parent) && !onDisk.includes("/node_modules/")) warnUnrecorded(onDisk);
      return next(pathToFileURL(onDisk).href + url.search, context);
    }
  }
  // Always use the copy of the SDK that was preloaded, since only that has the run's token.
  if (specifier === "chidori-client" && sdk) return next(pathToFileURL(`${sdk}/dist/index.js`).href, context);
  const fromWorkingFolder = (error) => {
    if (isPath || error.code !== "ERR_MODULE_NOT_FOUND") throw error;
    // A run that was imported from elsewhere has no project but the working folder.
    const fromHere = { ...context, parentURL: pathToFileURL(`${process.cwd()}/`).href };
    return attempt(
      () => next(specifier, fromHere),
      () => {
        throw error;
      },
    );
  };
  return attempt(() => next(specifier, { ...context, parentURL }), fromWorkingFolder);
}

export function load(url, context, next) {
  const path = pathOf(url);
  if (!path) return next(url, context);
  if (rebased(path, pinned, root) && isCommonJs(path)) return { format: "commonjs", shortCircuit: true };
  const copy = pinnedCopyOf(path);
  if (TYPESCRIPT.test(path) && sdk) {
    if (!transpile) return loadTranspiler().then(() => load(url, context, next));
    return { format: "module", source: transpile(readFileSync(copy ?? path, "utf8"), path), shortCircuit: true };
  }
  if (!copy || !/\.(m?js|json)$/.test(path)) return next(url, context);
  return { format: path.endsWith(".json") ? "json" : "module", source: readFileSync(copy), shortCircuit: true };
}

// Calls `work`, and passes its error to `onError`, whether `work` throws or returns a promise that rejects.
function attempt(work, onError) {
  try {
    const result = work();
    return result instanceof Promise ? result.catch(onError) : result;
  } catch (error) {
    return onError(error);
  }
}

function isRequire(context) {
  return [...(context.conditions ?? [])].includes("require");
}

function warnUnrecorded(path) {
  const fix = rebased(path, root, pinned) ? "list it under `include` in" : "above both files, put a";
  const problem = `${relative(root, path)} is not in the recorded source, so an edit to it reaches this run`;
  writeSync(2, `[chidorid] ${problem}; ${fix} chidori.toml\n`);
}

// Returns the files that an import of `path` may mean, in the order in which TypeScript and bundlers try them.
function candidates(path) {
  const sources = COMPILED_FROM.flatMap(([from, to]) => (path.endsWith(from) ? path.slice(0, -from.length) + to : []));
  const completed = [path, join(path, "index")].flatMap((stem) => IMPLIED_ENDINGS.map((ending) => stem + ending));
  return [path, ...sources, ...completed];
}

// Judges by the file's syntax, since the project's package.json is not part of the recorded source.
function isCommonJs(path) {
  if (!path.endsWith(".js")) return path.endsWith(".cjs");
  try {
    compileFunction(readFileSync(path, "utf8").replace(/^#!.*/, ""), ["exports", "require", "module"]);
    return true;
  } catch {
    return false;
  }
}

function pinnedCopyOf(path) {
  const copy = rebased(path, root, pinned);
  return copy && isFile(copy) ? copy : undefined;
}

// Returns the path under `to` that corresponds to `path` under `from`, or undefined if `path` is outside `from`.
function rebased(path, from, to) {
  const name = relative(from, path);
  return name.split("/")[0] === ".." ? undefined : join(to, name);
}

function pathOf(url) {
  return url?.startsWith("file:") ? fileURLToPath(url) : undefined;
}

function isFile(path) {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
