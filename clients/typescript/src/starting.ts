/** The request that starts a run. */

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { refuseUnknown } from "./calls.js";
import type { Connection } from "./connection.js";
import { InvalidCall, messageOf } from "./errors.js";
import { Runs } from "./gen/chidori_proto/v1/runs_pb.js";
import { isSecretName } from "./sources.js";
import { encode } from "./values.js";

export interface RunOptions {
  id?: string;
  model?: string;
  /** A folder whose files the run's workspace starts with. */
  workspace?: string;
  lax?: boolean;
  retryFailed?: boolean;
  /** A profile's name, or the path of a policy file. */
  policy?: string;
  budgetUsd?: number;
  maxCalls?: number;
}

const PROFILES = ["supervised", "trusted", "untrusted"];
const MAX_FILES = 100_000;
const MAX_FILE_BYTES = 128 * 2 ** 20;
const MAX_TOTAL_BYTES = 2 * 2 ** 30;
const BATCH_BYTES = 2 * 2 ** 20; // Other runs' commits wait for a batch.

export function laxByDefault(): boolean {
  return !["", "0"].includes(process.env.CHIDORI_REPLAY_LAX ?? "");
}

export async function startRequest(connection: Connection, input: unknown, options: RunOptions) {
  const { id, model, workspace, lax, retryFailed, policy, budgetUsd, maxCalls, ...others } = options;
  refuseUnknown(others);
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
    terms: { ...policyTerms(policy), budgetUsd, maxCalls: maxCalls === undefined ? maxCalls : BigInt(maxCalls) },
    workspace: workspace ? await upload(connection, workspace) : [],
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

async function upload(connection: Connection, folder: string) {
  const unreadable = (error: unknown): never => {
    throw new InvalidCall(`cannot fill the workspace: ${messageOf(error)}`);
  };
  const batches = await batchesOf(folder).catch(unreadable);
  const files: { path: string; id?: string; size: bigint }[] = [];
  for (const paths of batches) {
    const contents: Buffer[] = [];
    for (const path of paths) contents.push(await readFile(join(folder, path)).catch(unreadable));
    const { ids } = await connection.ask(Runs.method.upload, { contents });
    for (const [index, path] of paths.entries()) {
      files.push({ path, id: ids[index], size: BigInt(contents[index]?.length ?? 0) });
    }
  }
  return files;
}

async function batchesOf(folder: string): Promise<string[][]> {
  const batches: string[][] = [];
  const prefixes = [""];
  let [count, total, room] = [0, 0, -1];
  for (const prefix of prefixes) {
    for (const entry of await readdir(join(folder, prefix), { withFileTypes: true })) {
      const path = prefix + entry.name;
      if (entry.name === ".git" || isSecretName(path)) continue;
      if (entry.isDirectory()) prefixes.push(`${path}/`);
      if (!entry.isFile()) continue; // A link could lead out of the folder.
      const { size } = await stat(join(folder, path));
      total += size;
      if (size > MAX_FILE_BYTES || total > MAX_TOTAL_BYTES || ++count > MAX_FILES) {
        throw new Error(
          `${path} is past a limit (128 MiB a file, 2 GiB and 100,000 files in all); give a smaller folder`,
        );
      }
      if (size > room) {
        batches.push([]);
        room = BATCH_BYTES;
      }
      batches.at(-1)?.push(path);
      room -= size;
    }
  }
  return batches;
}
