// Prints the summary of an uncaught error last, because the daemon reports a script's last line as why it failed.

import { writeSync } from "node:fs";
import { inspect } from "node:util";
import { isMainThread } from "node:worker_threads";

process.on("uncaughtExceptionMonitor", (error) => {
  if (process.listenerCount("uncaughtException") || process.hasUncaughtExceptionCaptureCallback()) return;
  if (!isMainThread || !(error instanceof Error)) return; // A worker's error goes to its parent.
  const summary = `${error.name}: ${error.message.split("\n")[0]}`;
  if (error instanceof SyntaxError && /\n +at (compileSourceTextModule|new ModuleWrap) /.test(error.stack)) {
    error.stack = summary; // Only Node knows where the syntax error is, and it prints that above the stack.
    return;
  }
  writeSync(2, `${inspect(error)}\n\n${summary}\n`);
  process.exit(1);
});
