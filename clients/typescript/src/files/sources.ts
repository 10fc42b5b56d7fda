/** Captures the source of an agent that runs in this process, and of the children that it starts. */

import { readFileSync, realpathSync } from "node:fs";
import { dirname, isAbsolute, join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { create } from "@bufbuild/protobuf";
import { inside } from "../codec/sites.js";
import { type Source, SourceSchema } from "../gen/chidori_proto/v1/common_pb.js";
import { isKeyFile, isKeyFolder } from "./key-files.js";
import { importedFiles, isFile, templateFiles } from "./references.js";

const SCRIPT_NAME = /\.[cm]?[jt]sx?$/;

/**
 * Returns the process's main file, if it has one, and the root of its source. The root is the nearest folder that has a
 * `chidori.toml`, or else the file's own folder.
 */
export function mainFile(): { entry?: string; root: string } {
  const given = process.argv[1];
  if (!given || !SCRIPT_NAME.test(given) || !isFile(given)) return { root: process.cwd() };
  const entry = realpathSync(given);
  for (let folder = dirname(entry); ; folder = dirname(folder)) {
    if (isFile(join(folder, "chidori.toml"))) return { entry, root: folder };
    if (folder === dirname(folder)) return { entry, root: dirname(entry) };
  }
}

/** Reads the entry, and every module and template under `root` that can be reached from it. Key files are left out. */
export function capture(entry: string, root: string): Source {
  const source = create(SourceSchema, { entry: relative(root, entry) });
  const pending = new Set([entry]); // The loop also visits what is added to the set while it runs.
  for (const path of pending) {
    const name = inside(root, path);
    if (!name || (path !== entry && holdsKeys(name, path))) continue;
    const content = readFileSync(path);
    source.files[name] = content;
    const text = content.toString();
    for (const file of [...importedFiles(path, text), ...templateFiles(path, text, entry, root)]) pending.add(file);
  }
  return source;
}

/** Captures a child agent, from the working folder if its file lies inside that, and else from its own folder. */
export function captureChild(path: string): Source {
  const entry = resolve(path);
  return capture(entry, inside(process.cwd(), entry) ? process.cwd() : dirname(entry));
}

function holdsKeys(name: string, path: string): boolean {
  return name.split("/").some(isKeyFolder) || isKeyFile(path) || isKeyFile(realpathSync(path));
}

/** Makes a child's path relative to the working folder, so that the recorded call is the same in another checkout. */
export function portable(source: string | URL): string {
  const path = source instanceof URL ? fileURLToPath(source) : source;
  return typeof path === "string" && isAbsolute(path) ? relative(process.cwd(), path) : path;
}
