/**
 * Finds the modules and templates that one file refers to, by reading it and never by running it.
 *
 * The patterns are generated from those of `chidorictl`, which must find the same files when it resumes a run.
 */

import { readdirSync, realpathSync, statSync } from "node:fs";
import { dirname, extname, join, relative, resolve } from "node:path";
import * as rules from "../gen/capture-rules.js";

export function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** Returns the first group of every match of `pattern`. */
export function matchesOf(pattern: RegExp, text: string): string[] {
  return Array.from(text.matchAll(new RegExp(pattern, `${pattern.flags}g`)), (match) => match[1] ?? "");
}

/** Returns the existing files that `text` imports by a relative path, except those of installed packages. */
export function importedFiles(path: string, text: string): string[] {
  if (!rules.CODE_ENDINGS.some((ending) => ending === extname(path))) return [];
  const folder = dirname(path);
  return matchesOf(rules.RELATIVE_IMPORT, text)
    .flatMap((specifier) => candidates(resolve(folder, specifier.replace(/\?.*/, ""))).find(isFile) ?? [])
    .filter((file) => !relative(folder, file).split("/").includes("node_modules"));
}

/** Returns the files that an import of `path` may mean, in the order in which TypeScript and bundlers try them. */
function candidates(path: string): string[] {
  const sources = rules.COMPILED_FROM.flatMap(([compiled, source]) =>
    path.endsWith(compiled) ? path.slice(0, -compiled.length) + source : [],
  );
  const completed = [path, join(path, "index")].flatMap((stem) => rules.IMPLIED_ENDINGS.map((ending) => stem + ending));
  return [path, ...sources, ...completed];
}

/** Returns each template that `text` names, if it lies beside the file at `path`, beside the entry, or in the root. */
export function templateFiles(path: string, text: string, entry: string, root: string): string[] {
  const patterns = [rules.TEMPLATE_CALL, rules.TEMPLATE_NAME, rules.TEMPLATE_INCLUDE];
  const names = new Set(patterns.flatMap((pattern) => matchesOf(pattern, text)));
  return [...names].flatMap((name) => {
    let found = filesNamed(name, [dirname(path), dirname(entry), root]);
    if (!found.length && rules.TEMPLATE_ENDINGS.some((ending) => name.endsWith(ending)) && !/^(\/|\.\.)/.test(name)) {
      // The code may join this name to a folder, as in `join(prompts, "a.j2")`. Look up to two folders down.
      const children = entriesOf(dirname(path));
      found = filesNamed(name, [...children, ...children.flatMap(entriesOf)]);
    }
    return found.map((file) => realpathSync(file));
  });
}

function filesNamed(name: string, folders: string[]): string[] {
  return folders.map((folder) => resolve(folder, name)).filter(isFile);
}

function entriesOf(folder: string): string[] {
  try {
    return readdirSync(folder).map((name) => join(folder, name));
  } catch {
    return []; // It is a file, or cannot be read.
  }
}
