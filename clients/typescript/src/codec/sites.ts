/** Places in the agent's code, as `path:line` from the source root. */

import { isAbsolute, relative, sep } from "node:path";
import { fileURLToPath } from "node:url";

const SDK_FOLDER = fileURLToPath(new URL(".", import.meta.url));
const FRAME = /^\s+at (?:.*?\(|async )?((?:file:\/\/)?\/.*):(\d+):\d+\)?$/gm;

export function inside(root: string, path: string): string | undefined {
  const name = relative(root, path);
  return name.split(sep)[0] === ".." || isAbsolute(name) ? undefined : name;
}

export class Sites {
  /** `pinned` is the daemon's copy of the files under `root`, in a launched agent. */
  constructor(
    readonly root: string,
    readonly pinned = root,
  ) {}

  here(): string {
    return this.in(new Error().stack ?? "");
  }

  /** The innermost frame of a stack trace that is the agent's own. */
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
