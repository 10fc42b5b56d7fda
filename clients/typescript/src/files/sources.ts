/** The source of an agent that runs in this process, and of the children that it starts. */

import { readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, isAbsolute, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { create } from "@bufbuild/protobuf";
import { inside } from "../codec/sites.js";

import { type Source, SourceSchema } from "../gen/chidori_proto/v1/common_pb.js";

import { isKeyFile, isKeyFolder } from "./key-files.js";

const CODE = /\.[cm]?[jt]sx?$/;
const IMPORTED = /\b(?:from|import|require)\s*\(?\s*["'`](\.\.?(?:\/[^"'`\n\0]*)?)["'`]/g;
const TEMPLATE = /(?:template\(\s*|\{%[-+]?\s*(?:include|extends|import|from)\s+)["'`]([^"'`\n\0{]{1,200})["'`]/g;
const ENDINGS = [".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".cjs", ".json"];

export function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The process's main file, and the folder that its source's paths are relative to. */
export function mainFile(): { entry?: string; root: string } {
  const given = process.argv[1];
  if (!given || !CODE.test(given) || !isFile(given)) return { root: process.cwd() };
  const entry = realpathSync(given);
  for (let folder = dirname(entry); ; folder = dirname(folder)) {
    if (isFile(join(folder, "chidori.toml"))) return { entry, root: folder };
    if (folder === dirname(folder)) return { entry, root: dirname(entry) };
  }
}

/** The entry, with the local modules and templates that it names. They are found by reading, never by running. */
export function capture(entry: string, root: string): Source {
  const source = create(SourceSchema, { entry: relative(root, entry) });
  const pending = new Set([entry]);
  for (const path of pending) {
    const name = inside(root, path);
    if (!name || name.includes("node_modules/")) continue;
    if (path !== entry && holdsKeys(name, path)) continue;
    const content = readFileSync(path);
    source.files[name] = content;
    const text = content.toString();
    for (const [, specifier = ""] of CODE.test(path) ? text.matchAll(IMPORTED) : []) {
      const found = candidates(resolve(dirname(path), specifier)).find(isFile);
      if (found) pending.add(found);
    }
    for (const [, template = ""] of text.matchAll(TEMPLATE)) {
      for (const folder of [dirname(path), root])
        if (isFile(join(folder, template))) pending.add(join(folder, template));
    }
  }
  return source;
}

function holdsKeys(name: string, path: string): boolean {
  return name.split("/").some(isKeyFolder) || isKeyFile(path) || isKeyFile(realpathSync(path));
}

function candidates(path: string): string[] {
  const completed = [path, join(path, "index")].flatMap((stem) => ENDINGS.map((ending) => stem + ending));
  return [path, path.replace(/\.(m?)js(x?)$/, ".$1ts$2"), path.replace(/\.js$/, ".tsx"), ...completed];
}

/** From the working folder, so that the recorded call is the same in another checkout. */
export function portable(source: string | URL): string {
  const path = source instanceof URL ? fileURLToPath(source) : source;
  return typeof path === "string" && isAbsolute(path) ? relative(process.cwd(), path) : path;
}

/** Captures a child agent, from the working folder if its file lies inside that, and else from its own folder. */
export function captureChild(path: string): Source {
  const entry = resolve(path);
  return capture(entry, inside(process.cwd(), entry) ? process.cwd() : dirname(entry));
}
