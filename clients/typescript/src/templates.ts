/** Gathering a template's text, and that of the files which it includes. */

import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { basename, dirname, isAbsolute, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import type { Caller } from "./calls.js";
import { InvalidCall } from "./errors.js";
import { isFile } from "./sources.js";

const LOOKS_LIKE_A_PATH = /^[^\n{]+\.(j2|jinja2?|md|txt|tmpl|html|xml|prompt)$/;
const INCLUDED = /\{%[-+]?\s*(?:include|extends|import|from)\s+["']([^"'\n\0]{1,200})["']/g;

export function templateArguments(caller: Caller, sourceOrPath: string | URL): object {
  // A launched run reads its commit's copy, whatever is on disk by now.
  const { root, pinned } = caller.session.sites;
  const folders = [dirname(caller.site), ""];
  const find = (wanted: string) =>
    folders.map((folder) => join(folder, wanted)).find((path) => !path.startsWith("../") && isFile(join(pinned, path)));
  let source = sourceOrPath instanceof URL ? fileURLToPath(sourceOrPath) : sourceOrPath;
  let name: string | undefined;
  if (sourceOrPath instanceof URL || LOOKS_LIKE_A_PATH.test(source)) {
    const given = isAbsolute(source) ? relative(root, source) : source;
    if (isAbsolute(source)) folders.reverse();
    name = find(given);
    if (!name) {
      throw new InvalidCall(
        `the template ${given} is not in the run's source; check its path, or include it in chidori.toml`,
      );
    }
    source = read(join(pinned, name));
    folders.unshift(dirname(name));
  }
  const includes = new Map<string, string>();
  const texts = [source];
  for (const text of texts) {
    for (const [, included = ""] of text.matchAll(INCLUDED)) {
      const found = !includes.has(included) && find(included);
      if (!found) continue;
      const content = read(join(pinned, found));
      includes.set(included, content);
      texts.push(content);
    }
  }
  return { source, name, includes: includes.size ? Object.fromEntries(includes) : null };
}

function read(path: string): string {
  const content = readFileSync(path);
  if (!isUtf8(content)) throw new InvalidCall(`the template ${basename(path)} is not UTF-8; save it as UTF-8`);
  return new TextDecoder().decode(content).replace(/\r\n?/g, "\n");
}
