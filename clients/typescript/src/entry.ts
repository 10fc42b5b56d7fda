/** `run(main)`, the last line of an agent's file, and the command line of an agent that `node` starts directly. */

import { parseArgs, stripVTControlCharacters } from "node:util";
import { Sites } from "./codec/sites.js";
import { encode } from "./codec/values.js";
import { Diverged, InvalidCall, messageOf, RunStopped } from "./errors.js";
import { capture, mainFile } from "./files/sources.js";
import { type Run, Runs, Status } from "./gen/chidori_proto/v1/runs_pb.js";
import { Connection, thisProcess } from "./hosting/connection.js";
import { parseInput, refuseStrayPair } from "./hosting/inputs.js";
import { startRequest } from "./hosting/start-request.js";
import { Daemon } from "./net/daemon.js";
import type { Main } from "./runtime/driver.js";
import { isLaunched, serveLaunched } from "./runtime/launched.js";

const [EXIT_FAILED, EXIT_USAGE, EXIT_DIVERGED, EXIT_INTERRUPTED] = [1, 2, 3, 130];
const COMMAND_THAT_ENDS_WAIT: Record<string, string> = {
  input: "answer ID --seq SEQ ANSWER",
  approval: "approve|deny ID --seq SEQ",
  doubt: "resolve ID --seq SEQ --result JSON | --retry | --fail",
  budget: "resume ID --budget USD",
  signal: "signal ID NAME",
};

/**
 * Runs `main(input)` as a durable agent. Call it once, as the last line of the agent's file.
 *
 * Under `chidorictl run`, it executes the run that the daemon started. Under `node agent.js`, it starts an attached
 * run, takes `-i`, `--id` and `--model` from the command line, prints the output and sets the exit code.
 *
 * @example
 * run(async (input: { topic: string }) => chidori.prompt(`Write a line about ${input.topic}`));
 */
export function run<I>(main: Main<I>): void {
  if (typeof main !== "function") throw new InvalidCall("run needs a function: write run(main), not run(main())");
  if (isLaunched) {
    void serveLaunched(main);
    return;
  }
  void serveAttached(main)
    .catch((error) => {
      say(`error: ${messageOf(error)}`);
      if (error instanceof Diverged) return EXIT_DIVERGED;
      return error instanceof InvalidCall ? EXIT_USAGE : EXIT_FAILED;
    })
    .then((code) => {
      process.exitCode = code;
    });
}

/** Returns the process's exit code. */
async function serveAttached(main: Main): Promise<number> {
  const { input, ...options } = readFlags();
  const { entry, root } = mainFile();
  // With the source and its place on record, `chidorictl resume` can take the run over if this process dies.
  const resumable = entry && {
    source: capture(entry, root),
    launch: { sourceRoot: root, workingFolder: process.cwd() },
  };
  const daemon = new Daemon();
  const connection = new Connection(daemon, await daemon.address());
  try {
    const request = await startRequest(connection, input, options);
    const { token } = await connection.request(Runs.method.start, { ...request, ...resumable, attach: thisProcess() });
    say(`run ${request.id}`);
    process.once("SIGINT", () => {
      say(`run ${request.id} is interrupted; to go on: chidorictl resume ${request.id}`);
      process.exit(EXIT_INTERRUPTED);
    });
    connection.watch(request.id, waitPrinter(), { background: true }).catch(() => {});
    return await printOutcome(connection.execute(main, request.id, token, new Sites(root)), request.id);
  } finally {
    await connection.close();
  }
}

function readFlags(): { input: unknown; id?: string; model?: string } {
  const text = { type: "string" } as const;
  const options = { input: { ...text, short: "i", multiple: true }, id: text, model: text } as const;
  const { input = [], id, model } = parseArgs({ options, strict: false }).values; // Other flags are the agent's.
  if ([...input, id, model].includes(true)) throw new InvalidCall("-i, --id and --model each need a value");
  refuseStrayPair(process.argv.slice(2));
  return { input: parseInput(input as string[]), id: id as string | undefined, model: model as string | undefined };
}

async function printOutcome(running: Promise<unknown>, runId: string): Promise<number> {
  try {
    const output = await running;
    console.log(typeof output === "string" ? output : encode(output, "output").toString());
    return 0;
  } catch (error) {
    if (error instanceof RunStopped || !(error instanceof Error)) throw error;
    say(`run ${runId} failed: ${error.name}: ${error.message}\nfor more: chidorictl show ${runId}`);
    return EXIT_FAILED;
  }
}

/** Returns a watcher of the run that prints each new wait once, with the command that ends it. */
function waitPrinter(): (run: Run) => boolean {
  const printed = new Set<string>();
  return ({ id, status, waits }) => {
    for (const { kind, seq, occurrence, sinceAtMs, prompt, details, idempotencyKey, sender } of waits) {
      const command = COMMAND_THAT_ENDS_WAIT[kind];
      if (sender) continue; // Only the sender's run can end this wait, so there is no command to print.
      if (!command || printed.has(`${seq} ${sinceAtMs}`) || (kind === "signal" && status !== Status.PAUSED)) continue;
      printed.add(`${seq} ${sinceAtMs}`);
      const key = idempotencyKey && `idempotency key: ${idempotencyKey}`;
      const named = occurrence > 1 ? `${seq} --occurrence ${occurrence}` : String(seq);
      const next = `chidorictl ${command.replace("SEQ", named).replace("ID", id)}`;
      say([`waiting: ${prompt}`, details, key, next].filter(Boolean).join("\n  "));
    }
    return false;
  };
}

function say(text: string): void {
  console.error("%s", stripVTControlCharacters(text));
}
