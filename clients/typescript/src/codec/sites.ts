/** Finds call sites: places in the agent's code, written as `path:line` relative to the source's root. */

import { isAbsolute, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";

// After bundling, this is dist/, which holds all of the SDK's code.
const SDK_FOLDER = fileURLToPath(new URL(".", import.meta.url));
const KNOWN_STACKS = 500;
const FRAME = /^\s+at (?:.*?\(|async )?((?:file:\/\/)?\/.*):(\d+):\d+\)?$/gm;

/** Returns `path` relative to `root`, or undefined if it lies outside. */
export function inside(root: string, path: string): string | undefined {
  const name = relative(root, path);
  return name.split(sep)[0] === ".." || isAbsolute(name) ? undefined : name;
}

/** Picks the agent's own frames out of stack traces, skipping those of the SDK and of installed packages. */
export class Sites {
  /** The site of each recent stack. Most calls are made in loops, and searching a stack is slow. */
  #known = new Map<string, string>();

  /** In a launched agent, `pinned` is the daemon's copy of the files under `root`. */
  constructor(
    readonly root: string,
    readonly pinned = root,
  ) {}

  /** Returns the place in the agent's code that led to this call, or "" if the stack has none. */
  here(): string {
    const stack = new Error().stack ?? "";
    let site = this.#known.get(stack);
    if (site === undefined) {
      if (this.#known.size >= KNOWN_STACKS) this.#known.clear();
      site = this.in(stack);
      this.#known.set(stack, site);
    }
    return site;
  }

  /** Returns the innermost frame of a stack trace that is the agent's own, or "" if there is none. */
  in(stack: string): string {
    for (const [, location = "", line] of stack.matchAll(FRAME)) {
      const path = location.startsWith("file:") ? fileURLToPath(location) : location;
      if (path.startsWith(SDK_FOLDER)) continue;
      const name = inside(this.pinned, path) ?? inside(this.root, path);
      if (name && !name.includes("node_modules/")) return `${name}:${line}`;
    }
    return "";
  }
}
