/** Asks git which paths of a folder it ignores. */

import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isEscaped, namesIn } from "./file-names.js";
import { git } from "./git.js";

/**
 * Returns the ignored paths, relative to the folder, or undefined if git is not installed.
 *
 * Paths inside a nested repository are not listed, and a tracked file is never ignored. A folder that is in no
 * repository, or that its repository ignores as a whole, is judged by its own `.gitignore` files.
 */
export async function ignoredIn(folder: string): Promise<string[] | undefined> {
  if (isEscaped(folder))
    throw new Error(`the path of the repository ${JSON.stringify(folder)} is not UTF-8; rename it`);
  const version = await git(folder, ["version"]);
  if (version.code === "ENOENT") return undefined;
  const [major = 0, minor = 0] = version.stdout.toString().match(/\d+/g)?.map(Number) ?? [];
  // Before 2.32, git overlooks the ignored files in an untracked folder if it is asked to list folders.
  const folders = major > 2 || minor >= 32 ? ["--directory"] : [];
  const listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", ...folders];
  const isInRepository =
    existsSync(join(folder, ".git")) || (await git(folder, ["check-ignore", "-q", "."])).code === 1;
  let result = isInRepository ? await git(folder, listing) : undefined;
  if (!result || result.code) {
    // An empty repository makes git apply the folder's own `.gitignore` files and no others.
    const empty = await mkdtemp(join(tmpdir(), "chidori-"));
    await git(folder, ["init", "-q", "--bare", "--template=", empty]);
    result = await git(folder, [`--git-dir=${empty}`, "--work-tree=.", ...listing]);
    await rm(empty, { recursive: true });
  }
  if (result.code) throw new Error(`git cannot tell what is ignored in ${folder}: ${result.stderr.toString().trim()}`);
  return namesIn(result.stdout).map((path) => path.replace(/\/$/, ""));
}
