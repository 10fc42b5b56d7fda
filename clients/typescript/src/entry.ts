/** `run(main)`: the last line of an agent's file. */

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
const COMMANDS: Record<string, string> = {
  input: "answer ID --seq SEQ ANSWER",
  approval: "approve|deny ID --seq SEQ",
  doubt: "resolve ID --seq SEQ --result JSON | --retry | --fail",
  budget: "resume ID --budget USD",
  signal: "signal ID NAME",
};

/**
 * Run `main(input)` as a durable agent.
 *
 * Under `chidorictl run` this serves the run that the daemon started. As `node agent.js` it starts an attached
 * run, takes `-i`, `--id` and `--model` from the command line, and prints the output.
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
      return error instanceof Diverged ? EXIT_DIVERGED : error instanceof InvalidCall ? EXIT_USAGE : EXIT_FAILED;
    })
    .then((code) => {
      process.exitCode = code;
    });
}

async function serveAttached(main: Main): Promise<number> {
  const { input, ...options } = readFlags();
  const { entry, root } = mainFile();
  // With these, `chidorictl resume` can take the run over if this process dies.
  const resumable = entry && {
    source: capture(entry, root),
    launch: { sourceRoot: root, workingFolder: process.cwd() },
  };
  const daemon = new Daemon();
  const connection = new Connection(daemon, await daemon.address());
  try {
    const request = await startRequest(connection, input, options);
    const { token } = await connection.ask(Runs.method.start, { ...request, ...resumable, attach: thisProcess() });
    say(`run ${request.id}`);
    process.once("SIGINT", () => {
      say(`run ${request.id} is interrupted; to go on: chidorictl resume ${request.id}`);
      process.exit(EXIT_INTERRUPTED);
    });
    connection.watch(request.id, tellWaits(), { background: true }).catch(() => {});
    return await printEnding(connection.attend(main, request.id, token, new Sites(root)), request.id);
  } finally {
    await connection.close();
  }
}

function readFlags(): { input: unknown; id?: string; model?: string } {
  const text = { type: "string" } as const;
  const options = { input: { ...text, short: "i", multiple: true }, id: text, model: text } as const;
  const { input = [], id, model } = parseArgs({ options, strict: false }).values; // The rest are the agent's own.
  if ([...input, id, model].includes(true)) throw new InvalidCall("-i, --id and --model each need a value");
  refuseStrayPair(process.argv.slice(2));
  return { input: parseInput(input as string[]), id: id as string | undefined, model: model as string | undefined };
}

async function printEnding(attending: Promise<unknown>, runId: string): Promise<number> {
  try {
    const output = await attending;
    console.log(typeof output === "string" ? output : encode(output, "output").toString());
    return 0;
  } catch (error) {
    if (error instanceof RunStopped || !(error instanceof Error)) throw error;
    say(`run ${runId} failed: ${error.name}: ${error.message}\nfor more: chidorictl show ${runId}`);
    return EXIT_FAILED;
  }
}

function tellWaits(): (run: Run) => boolean {
  const told = new Set<string>();
  return ({ id, status, waits }) => {
    for (const { kind, seq, occurrence, sinceAtMs, prompt, details, idempotencyKey, sender } of waits) {
      const command = COMMANDS[kind];
      if (sender) continue; // Only that run can end the wait.
      if (!command || told.has(`${seq} ${sinceAtMs}`) || (kind === "signal" && status !== Status.PAUSED)) continue;
      told.add(`${seq} ${sinceAtMs}`);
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
