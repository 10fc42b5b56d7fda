/** Commands, which the daemon runs in a sandbox on the run's workspace. */

import type { Caller } from "./caller.js";
import { type Keyed, refuseUnknown, seconds } from "./options.js";
import { type Retried, withRetry } from "./retries.js";

/** The options of `chidori.exec`. */
export interface ExecOptions extends Keyed, Retried {
  /** The folder to run in, relative to the workspace. By default the workspace itself. */
  cwd?: string;
  /** Environment variables to set. The command inherits none from the agent. */
  env?: Record<string, string>;
  /** What the command reads from its standard input. */
  stdin?: string | Uint8Array;
  /** How long the command may take, 600,000 by default. */
  timeoutMs?: number;
}

/** How a command ended, and what it printed. */
export interface CommandResult {
  /** The exit code, or 128 + N if the signal N ended the command. */
  code: number;
  stdout: string;
  stderr: string;
  /** Whether the output was too long to keep whole. */
  truncated: boolean;
}

export function runCommand(
  caller: Caller,
  command: string | readonly string[],
  options: ExecOptions,
): Promise<CommandResult> {
  const { cwd, env, stdin, timeoutMs, retry, key, ...others } = options;
  refuseUnknown(others);
  // Every SDK leaves out an empty option, so that a run recorded with one replays with another.
  const args = {
    command,
    cwd: cwd || null,
    env: env && Object.keys(env).length ? env : null,
    stdin: stdin?.length === 0 ? null : stdin,
    timeout: seconds(timeoutMs),
  };
  return caller.send(withRetry(caller.message("exec", args, key), retry));
}
