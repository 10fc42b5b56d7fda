/** Chooses the files of a folder that a new run's workspace starts with. */

import { type Dirent, existsSync } from "node:fs";
import { readdir, realpath, stat } from "node:fs/promises";
import { join, relative, resolve } from "node:path";
import { ignoredIn } from "./git-ignored.js";
import { isKeyFile, isKeyFolder } from "./key-files.js";

const MAX_FILES = 100_000;
const MAX_FILE_BYTES = 128 * 2 ** 20;
const MAX_TOTAL_BYTES = 2 * 2 ** 30;
const EXAMPLES = 3;

const REASONS = ["with keys", "git-ignored", "linked or special"] as const;
/** Why a path is left out. */
type Reason = (typeof REASONS)[number];

/**
 * The files of a folder, except `.git`, links, key files and what git ignores.
 *
 * A path in `include` is taken in regardless. If it is a folder, each key file inside must still be included by name.
 */
export class WorkspaceFiles {
  readonly files: { path: string; size: number }[] = [];
  #leftOut: { path: string; reason: Reason }[] = [];
  #ignored = new Set<string>();
  #hasGit = true;
  #bytes = 0;

  private constructor(
    private readonly folder: string,
    private readonly included: string[],
  ) {}

  static async of(folder: string, include: string[]): Promise<WorkspaceFiles> {
    const included = await Promise.all(include.map((path) => inside(folder, path)));
    const chosen = new WorkspaceFiles(folder, included);
    await chosen.#walk("", undefined, included.includes(""));
    return chosen;
  }

  /** Describes what was left out, counting a folder as one path. Returns "" if nothing was. */
  summary(): string {
    const parts = REASONS.flatMap((reason) => {
      const paths = this.#leftOut.filter((each) => each.reason === reason).map((each) => each.path);
      const examples = paths.slice(0, EXAMPLES).join(", ") + (paths.length > EXAMPLES ? ", …" : "");
      return paths.length ? [`${paths.length.toLocaleString("en-US")} ${reason} (${examples})`] : [];
    });
    return parts.length ? `left out of the workspace: ${parts.join(", ")}` : "";
  }

  /** Visits one folder. `inherited` is set if the folder is left out, and is entered only to reach an included path. */
  async #walk(prefix: string, inherited: Reason | undefined, isIncluded: boolean): Promise<void> {
    const here = join(this.folder, prefix);
    const entries = await readdir(here, { withFileTypes: true });
    const has = (name: string) => entries.some((entry) => entry.name === name);
    if (!prefix || has(".git")) {
      const ignored = await ignoredIn(here);
      this.#hasGit = ignored !== undefined;
      for (const path of ignored ?? []) this.#ignored.add(prefix + path);
    }
    if (has(".gitignore") && !isIncluded && !this.#hasGit) {
      const rules = join(here, ".gitignore");
      throw new Error(`git is needed to leave out what ${rules} names; install git, or give a folder without it`);
    }
    for (const entry of entries) {
      if (entry.name === ".git") continue;
      const path = prefix + entry.name;
      const isNamed = this.included.includes(path);
      const reason = isNamed ? undefined : (inherited ?? this.#reason(entry, path, isIncluded));
      if (entry.isDirectory() && (!reason || this.included.some((each) => each.startsWith(`${path}/`)))) {
        await this.#walk(`${path}/`, reason, isNamed || (isIncluded && !reason));
      } else if (reason) {
        this.#leftOut.push({ path: entry.isDirectory() ? `${path}/` : path, reason });
      } else {
        await this.#add(path);
      }
    }
  }

  #reason(entry: Dirent, path: string, isIncluded: boolean): Reason | undefined {
    if (!entry.isDirectory() && !entry.isFile()) return "linked or special"; // A link could lead out of the folder.
    if (entry.isDirectory() ? isKeyFolder(entry.name) : isKeyFile(join(this.folder, path))) return "with keys";
    return this.#ignored.has(path) && !isIncluded ? "git-ignored" : undefined;
  }

  async #add(path: string): Promise<void> {
    const { size } = await stat(join(this.folder, path));
    this.#bytes += size;
    if (size > MAX_FILE_BYTES || this.#bytes > MAX_TOTAL_BYTES || this.files.length === MAX_FILES) {
      throw new Error(
        `${path} is past a limit (128 MiB a file, 2 GiB and 100,000 files in all); give a smaller folder`,
      );
    }
    this.files.push({ path, size });
  }
}

/** Returns an included path relative to `folder`. `given` may be relative to that, or else to the working folder. */
async function inside(folder: string, given: string): Promise<string> {
  const full = existsSync(resolve(folder, given)) ? resolve(folder, given) : resolve(given);
  const path = relative(folder, full);
  const parts = path.split("/");
  if (parts[0] === ".." || !existsSync(full)) {
    throw new Error(`cannot include ${given}: there is no such path in ${folder}`);
  }
  const kind = await stat(full);
  const isPlain =
    (await realpath(full)) === join(await realpath(folder), path) && (kind.isFile() || kind.isDirectory());
  if (!isPlain || parts.includes(".git")) {
    throw new Error(`cannot include ${given}: links, special files and .git never go into a workspace`);
  }
  return path;
}
