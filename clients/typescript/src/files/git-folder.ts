/**
 * Builds the small `.git` folder with which commands can use git in a workspace.
 *
 * The folder holds no objects, and borrows the real repository's instead. It has no remotes, credentials or hooks.
 */

import { existsSync, lstatSync } from "node:fs";
import { mkdtemp, readFile, realpath, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { namesIn, toBytes } from "./file-names.js";
import { git } from "./git.js";

export const EMPTY_GIT_FOLDERS = [".git/refs/heads", ".git/refs/tags"];

/** The files of the small `.git` with their paths in the workspace, and the path of the real object database. */
export type GitFolder = { files: [string, Buffer][]; objects: string };

/**
 * Returns undefined unless `folder`, which is a resolved path, is the top of a repository or a worktree.
 *
 * `leftOut` has the paths that the workspace lacks, with a slash after each folder.
 */
export async function buildGitFolder(
  folder: string,
  leftOut: string[],
  ignoredFolders: string[],
): Promise<GitFolder | undefined> {
  if (!existsSync(join(folder, ".git"))) return undefined;
  if ((await answer(folder, "rev-parse", "--show-toplevel")) !== folder) return undefined;
  const branch = (await git(folder, ["symbolic-ref", "-q", "HEAD"])).stdout;
  const head = branch.length
    ? Buffer.concat([Buffer.from("ref: "), branch])
    : (await git(folder, ["rev-parse", "HEAD"])).stdout;
  const files = Object.entries({
    ".git/HEAD": head,
    ".git/config": await config(folder),
    ".git/index": await index(folder, leftOut),
    ".git/info/exclude": await exclude(folder, ignoredFolders),
    ".git/objects/info/alternates": Buffer.from("../host-objects\n"),
    ".git/packed-refs": (await git(folder, ["for-each-ref", "--format=%(objectname) %(refname)"])).stdout,
    ".git/shallow": await read(folder, "shallow"),
  });
  const objects = await realpath(await pathOf(folder, "objects"));
  return { files: files.filter(([, content]) => content.length), objects };
}

async function config(folder: string): Promise<Buffer> {
  const objectFormat = await answer(folder, "config", "--local", "extensions.objectFormat");
  const lines = ["[core]", `\trepositoryformatversion = ${objectFormat ? 1 : 0}`];
  if (objectFormat) lines.push("[extensions]", `\tobjectformat = ${quoted(objectFormat)}`);
  lines.push(
    "[user]",
    `\tname = ${quoted((await answer(folder, "config", "user.name")) || "Agent")}`,
    `\temail = ${quoted((await answer(folder, "config", "user.email")) || "agent@chidori.invalid")}`,
    "[gc]",
    "\tauto = 0",
  );
  return Buffer.from(`${lines.join("\n")}\n`);
}

/**
 * Returns the index as one file, in which the tracked files that are left out are marked `skip-worktree`.
 *
 * Without the mark, git would take those files for deleted, and `git commit -a` would remove them.
 */
async function index(folder: string, leftOut: string[]): Promise<Buffer> {
  const content = await read(folder, "index");
  if (!content.length) return content;
  const files = new Set(leftOut);
  const folders = leftOut.filter((path) => path.endsWith("/"));
  const tracked = namesIn((await git(folder, ["ls-files", "-z"])).stdout);
  const missing = tracked.filter((path) => files.has(path) || folders.some((each) => path.startsWith(each)));
  const stdin = Buffer.concat(missing.flatMap((path) => [toBytes(path), Buffer.of(0)]));
  const scratch = await mkdtemp(join(tmpdir(), "chidori-"));
  try {
    const copy = join(scratch, "index");
    await writeFile(copy, content);
    const options = ["--no-split-index", "--no-untracked-cache", "--skip-worktree", "-z", "--stdin"];
    await git(folder, ["update-index", ...options], { stdin, index: copy });
    return await readFile(copy);
  } finally {
    await rm(scratch, { recursive: true });
  }
}

/** Names the ignored folders too, since their rule may be in the user's global ignore file, which commands lack. */
async function exclude(folder: string, ignoredFolders: string[]): Promise<Buffer> {
  const lines = ignoredFolders.map((path) => `\n/${path.replace(/[\\*?[]/g, "\\$&").replaceAll("\n", "?")}/`);
  return Buffer.concat([await read(folder, "info/exclude"), Buffer.from(`${lines.join("")}\n`)]);
}

function quoted(value: string): string {
  return `"${value.replace(/[\\"]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}

/** Returns a file of the real git folder, or nothing if it is missing or is a link. */
async function read(folder: string, name: string): Promise<Buffer> {
  const path = await pathOf(folder, name);
  return lstatSync(path, { throwIfNoEntry: false })?.isFile() ? readFile(path) : Buffer.alloc(0);
}

async function pathOf(folder: string, name: string): Promise<string> {
  return resolve(folder, await answer(folder, "rev-parse", "--git-path", name));
}

async function answer(folder: string, ...args: string[]): Promise<string> {
  return (await git(folder, args)).stdout.toString().replace(/\n$/, "");
}
