/** Collects the text of a template, and of the files that it includes, for the daemon to render. */

import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { basename, dirname, isAbsolute, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { InvalidCall } from "../errors.js";
import { isFile, matchesOf } from "../files/references.js";
import { TEMPLATE_INCLUDE } from "../gen/capture-rules.js";
import type { Caller } from "./caller.js";

const LONGEST_PATH = 1024;
// Jinja syntax, a line break or a URL shows that a string is the template's text and not a path.
const INLINE = /\{[{%#]|[\n\0]|:\/\//;
// A string looks like a path if it is one word with an ending or a folder. With spaces in it, it needs both, or an
// ending that templates often have.
const PATH_SHAPES = [
  /^\S*\.[a-z][a-z0-9]{0,9}$/i,
  /^[\w.~-]*(\/[\w.-]+)+$/,
  /\/.*\S\.[a-z][a-z0-9]{0,9}$/i,
  /\S\.(j2|jinja2?|md|txt|te?mpl|tpl|html?|xml|prompt|ya?ml|json|toml|sql)$/i,
];

/** Returns the arguments of a `template` call. Files are looked for beside the calling file, and then in the root. */
export function templateArguments(caller: Caller, sourceOrPath: string | URL): object {
  // A launched run reads the daemon's pinned copy of its source, whatever is on disk by now.
  const { root, pinned } = caller.session.sites;
  const folders = [dirname(caller.site), ""];
  const find = (wanted: string) =>
    folders.map((folder) => join(folder, wanted)).find((path) => !path.startsWith("../") && isFile(join(pinned, path)));
  let source = sourceOrPath instanceof URL ? fileURLToPath(sourceOrPath) : sourceOrPath;
  let name: string | undefined;
  const places = [pinned, root].flatMap((base) => folders.map((folder) => join(base, folder)));
  if (sourceOrPath instanceof URL || isPath(source, places)) {
    const given = isAbsolute(source) ? relative(root, source) : source;
    if (isAbsolute(source)) folders.reverse();
    name = find(given);
    if (!name) {
      throw new InvalidCall(
        `the template ${given} is not in the run's source; check its path, or include it in chidori.toml. ` +
          "If this is the template's text, end it with a newline",
      );
    }
    source = read(join(pinned, name));
    folders.unshift(dirname(name));
  }
  const includes = new Map<string, string>();
  const texts = [source];
  for (const text of texts) {
    for (const included of matchesOf(TEMPLATE_INCLUDE, text)) {
      const found = !includes.has(included) && find(included);
      if (!found) continue;
      const content = read(join(pinned, found));
      includes.set(included, content);
      texts.push(content);
    }
  }
  return { source, name, includes: includes.size ? Object.fromEntries(includes) : null };
}

/**
 * Tells a path from a template's text. A doubtful string counts as a path: as text with no Jinja in it, a mistyped path
 * would silently render as itself.
 */
function isPath(source: string, folders: string[]): boolean {
  if (source.length > LONGEST_PATH || INLINE.test(source)) return false;
  return PATH_SHAPES.some((shape) => shape.test(source)) || folders.some((folder) => isFile(join(folder, source)));
}

function read(path: string): string {
  const content = readFileSync(path);
  if (!isUtf8(content)) throw new InvalidCall(`the template ${basename(path)} is not UTF-8; save it as UTF-8`);
  return new TextDecoder().decode(content).replace(/\r\n?/g, "\n");
}
