/** The request that starts a run. */

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { encode } from "../codec/values.js";
import { refuseUnknown } from "../effects/options.js";
import { InvalidCall, messageOf } from "../errors.js";
import { WorkspaceFiles } from "../files/workspace-files.js";
import { Runs } from "../gen/chidori_proto/v1/runs_pb.js";
import type { Connection } from "./connection.js";

export interface RunOptions {
  id?: string;
  model?: string;
  /** A folder whose files the run's workspace starts with, but for key files and what git ignores. */
  workspace?: string;
  /** Paths in that folder to take in all the same. */
  include?: string[];
  lax?: boolean;
  retryFailed?: boolean;
  /** A profile's name, or the path of a policy file. By default `CHIDORI_POLICY`. */
  policy?: string;
  budgetUsd?: number;
  maxCalls?: number;
}

const PROFILES = ["supervised", "trusted", "untrusted"];
const BATCH_BYTES = 2 * 2 ** 20; // Other runs' commits wait for a batch.

export function laxByDefault(): boolean {
  return !["", "0"].includes(process.env.CHIDORI_REPLAY_LAX ?? "");
}

export async function startRequest(connection: Connection, input: unknown, options: RunOptions) {
  const { id, model, workspace, include = [], lax, retryFailed, policy, budgetUsd, maxCalls, ...others } = options;
  refuseUnknown(others);
  if (include.length && !workspace) throw new InvalidCall("include needs a workspace to take its paths from");
  if (maxCalls !== undefined && !(Number.isSafeInteger(maxCalls) && maxCalls >= 0)) {
    throw new InvalidCall("maxCalls must be a whole number");
  }
  return {
    id: id || randomBytes(6).toString("hex"), // Chosen here, so that sending it again starts no second run.
    input: encode(input ?? {}, "input"),
    model: model || process.env.CHIDORI_MODEL,
    callerVariables: Object.keys(process.env).filter((name) => process.env[name] && /_(API_KEY|BASE_URL)$/.test(name)),
    lax: lax || laxByDefault(),
    retryFailed,
    terms: {
      ...policyTerms(policy || process.env.CHIDORI_POLICY),
      budgetUsd,
      maxCalls: maxCalls === undefined ? maxCalls : BigInt(maxCalls),
    },
    workspace: workspace ? await upload(connection, workspace, include) : [],
  };
}

function policyTerms(policy: string | undefined) {
  if (!policy || PROFILES.includes(policy)) return { profile: policy };
  try {
    return { policy: { name: basename(policy), content: readFileSync(policy) } };
  } catch (error) {
    throw new InvalidCall(`cannot read the policy: ${messageOf(error)}`);
  }
}

async function upload(connection: Connection, folder: string, include: string[]) {
  const unreadable = (error: unknown): never => {
    throw new InvalidCall(`cannot fill the workspace: ${messageOf(error)}`);
  };
  const chosen = await WorkspaceFiles.of(folder, include).catch(unreadable);
  const leftOut = chosen.summary();
  if (leftOut) console.warn("%s; the option `include` takes one in", leftOut.replace(/\p{Cc}/gu, "?"));
  const files: { path: string; id?: string; size: bigint }[] = [];
  for (const paths of batchesOf(chosen)) {
    const contents: Buffer[] = [];
    for (const path of paths) contents.push(await readFile(join(folder, path)).catch(unreadable));
    const { ids } = await connection.ask(Runs.method.upload, { contents });
    for (const [index, path] of paths.entries()) {
      files.push({ path, id: ids[index], size: BigInt(contents[index]?.length ?? 0) });
    }
  }
  return files;
}

function batchesOf({ files }: WorkspaceFiles): string[][] {
  const batches: string[][] = [];
  let room = -1;
  for (const { path, size } of files) {
    if (size > room) {
      batches.push([]);
      room = BATCH_BYTES;
    }
    batches.at(-1)?.push(path);
    room -= size;
  }
  return batches;
}
