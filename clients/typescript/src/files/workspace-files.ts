/** Chooses the files of a folder that a new run's workspace starts with. */

import { type BigIntStats, type Dirent, existsSync, lstatSync, readdirSync } from "node:fs";
import { readdir, realpath } from "node:fs/promises";
import { basename, dirname, join, relative, resolve } from "node:path";
import { toBytes, toText } from "./file-names.js";
import { ignoredIn } from "./git-ignored.js";
import { isKeyFile, isKeyFolder } from "./key-files.js";

const MAX_FILES = 100_000;
const MAX_FILE_BYTES = 128 * 2 ** 20;
const MAX_TOTAL_BYTES = 2 * 2 ** 30;
const EXAMPLES = 3;
const CACHES = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];
const LISTING = { withFileTypes: true, encoding: "buffer" } as const;

const REASONS = ["with keys", "git-ignored", "special"] as const;
/** Why a path is left out. */
type Reason = (typeof REASONS)[number];

/**
 * The entries of a folder, except `.git`, key files and what git ignores. No link is followed.
 *
 * A path in `include` is taken in regardless. If it is a folder, each key file inside must still be included by name.
 */
export class WorkspaceFiles {
  /** The regular files and the links. */
  readonly files: { path: string; status: BigIntStats }[] = [];
  /** The folders that are empty or have an unusual mode. */
  readonly folders: { path: string; mode: number }[] = [];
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

  /** The paths that were left out, with a slash after each folder. */
  get leftOutPaths(): string[] {
    return this.#leftOut.map((each) => each.path);
  }

  /** Returns the git-ignored folders that commands may read in place, shallowest first. */
  readableIgnoredFolders(): string[] {
    return this.#leftOut
      .filter(({ path, reason }) => reason === "git-ignored" && path.endsWith("/"))
      .map(({ path }) => path.slice(0, -1))
      .filter((path) => isForCommands(join(this.folder, path)))
      .sort((first, second) => first.split("/").length - second.split("/").length);
  }

  /** Visits one folder. `inherited` is set if the folder is left out, and is entered only to reach an included path. */
  async #walk(prefix: string, inherited: Reason | undefined, isIncluded: boolean): Promise<void> {
    const here = join(this.folder, prefix);
    const entries = await readdir(toBytes(here), LISTING);
    entries.sort((first, second) => Buffer.compare(first.name, second.name));
    const has = (name: string) => entries.some((entry) => toText(entry.name) === name);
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
      const name = toText(entry.name);
      if (name === ".git") continue;
      const path = prefix + name;
      const isNamed = this.included.includes(path);
      const reason = isNamed ? undefined : (inherited ?? this.#reason(entry, path, isIncluded));
      if (entry.isDirectory() && (!reason || this.included.some((each) => each.startsWith(`${path}/`)))) {
        const count = this.files.length + this.folders.length;
        await this.#walk(`${path}/`, reason, isNamed || (isIncluded && !reason));
        const mode = lstatSync(toBytes(join(this.folder, path))).mode & 0o777;
        if (mode !== 0o755 || count === this.files.length + this.folders.length) this.folders.push({ path, mode });
      } else if (reason) {
        this.#leftOut.push({ path: entry.isDirectory() ? `${path}/` : path, reason });
      } else {
        this.#add(path);
      }
    }
  }

  #reason(entry: Dirent<Buffer>, path: string, isIncluded: boolean): Reason | undefined {
    if (!entry.isDirectory() && !entry.isFile() && !entry.isSymbolicLink()) return "special";
    if (holdsKeys(entry, join(this.folder, path))) return "with keys";
    return this.#ignored.has(path) && !isIncluded ? "git-ignored" : undefined;
  }

  #add(path: string): void {
    const status = lstatSync(toBytes(join(this.folder, path)), { bigint: true });
    const size = Number(status.size);
    this.#bytes += size;
    if (size > MAX_FILE_BYTES || this.#bytes > MAX_TOTAL_BYTES || this.files.length === MAX_FILES) {
      throw new Error(
        `${path} is past a limit (128 MiB a file, 2 GiB and 100,000 files in all); give a smaller folder`,
      );
    }
    this.files.push({ path, status });
  }
}

function holdsKeys(entry: Dirent<Buffer>, path: string): boolean {
  return entry.isDirectory() ? isKeyFolder(basename(path)) || isHome(path) : entry.isFile() && isKeyFile(path);
}

/** Whether this is a daemon's folder, which holds its tokens and the journals of all its runs. */
function isHome(folder: string): boolean {
  return ["daemon.lock", "store"].every((name) => existsSync(toBytes(join(folder, name))));
}

/** Leaves out caches, and folders with keys at their top. Git calls a folder ignored if it holds only a `.env`. */
function isForCommands(ignoredFolder: string): boolean {
  if (CACHES.includes(basename(ignoredFolder)) || isKeyFolder(basename(ignoredFolder))) return false;
  try {
    const entries = readdirSync(toBytes(ignoredFolder), LISTING);
    return !entries.some((entry) => holdsKeys(entry, join(ignoredFolder, toText(entry.name))));
  } catch {
    return false;
  }
}

/** Returns an included path relative to `folder`. `given` may be relative to that, or else to the working folder. */
async function inside(folder: string, given: string): Promise<string> {
  const statusOf = (path: string) => lstatSync(path, { throwIfNoEntry: false });
  const full = statusOf(resolve(folder, given)) ? resolve(folder, given) : resolve(given);
  const path = relative(folder, full);
  const parts = path.split("/");
  const kind = statusOf(full);
  if (parts[0] === ".." || !kind) throw new Error(`cannot include ${given}: there is no such path in ${folder}`);
  const isDirect = !path || (await realpath(dirname(full))) === join(await realpath(folder), dirname(path));
  if (!isDirect || !(kind.isFile() || kind.isDirectory() || kind.isSymbolicLink()) || parts.includes(".git")) {
    throw new Error(`cannot include ${given}: it is a special file, lies behind a link, or is part of .git`);
  }
  return path;
}
