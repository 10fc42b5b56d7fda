/** Runs git in a user's folder, without letting the repository's config start a program. */

import { execFile } from "node:child_process";

/** How git ended. `code` is 0 on success, and `"ENOENT"` if git is not installed. */
export type GitResult = { code: unknown; stdout: Buffer; stderr: Buffer };

/** Runs git, on the index file `index` if one is given. A failure is returned, not thrown. */
export function git(cwd: string, args: string[], given: { stdin?: Buffer; index?: string } = {}): Promise<GitResult> {
  // In a git hook, these variables would point at another repository.
  const env = { ...process.env, GIT_DIR: undefined, GIT_WORK_TREE: undefined, GIT_INDEX_FILE: given.index };
  const command = ["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null", ...args];
  return new Promise((done) => {
    const child = execFile(
      "git",
      command,
      { cwd, env, maxBuffer: Infinity, encoding: "buffer" },
      (error, stdout, stderr) => done({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
    child.stdin?.on("error", () => {}).end(given.stdin); // Git may exit without reading it.
  });
}
