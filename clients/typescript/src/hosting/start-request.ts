/** Builds the request that starts a run, and uploads the files of its workspace. */

import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { encode, isRecord } from "../codec/values.js";
import { refuseUnknown } from "../effects/options.js";
import { InvalidCall, messageOf } from "../errors.js";
import type { Connection } from "./connection.js";
import { upload } from "./upload.js";

/** Keys and values by which runs are found. A number is stored as its digits. */
export type Labels = Record<string, string | number>;

/** The options of a run, for `Client.run` and `Client.start`. */
export interface RunOptions {
  /** The run's id, random by default. Using the same id again resumes the run, or returns its recorded outcome. */
  id?: string;
  /** The model for prompts that name none. By default `CHIDORI_MODEL`. */
  model?: string;
  /** Labels by which `list`, `inbox` and `delete` find the run. */
  labels?: Labels;
  /** A folder whose files the run's workspace starts with. Key files and files that git ignores are left out. */
  workspace?: string;
  /** Paths in the `workspace` folder to take in, although they would be left out. */
  include?: string[];
  /** On replay, gives a call its recorded result even if its arguments differ. The run gets a warning. */
  lax?: boolean;
  /** Reopens a failed run, and makes the call that failed again. */
  retryFailed?: boolean;
  /** `"trusted"`, `"supervised"`, `"untrusted"`, or the path of a policy file. By default `CHIDORI_POLICY`. */
  policy?: string;
  /** How much the run may spend on models, in US dollars, before it pauses. */
  budgetUsd?: number;
  /** How many calls the run may make before it pauses. */
  maxCalls?: number;
}

const PROFILES = ["supervised", "trusted", "untrusted"];

export function laxByDefault(): boolean {
  return !["", "0"].includes(process.env.CHIDORI_REPLAY_LAX ?? "");
}

/** Returns the fields that every kind of start request shares. */
export async function startRequest(connection: Connection, input: unknown, options: RunOptions) {
  const {
    id,
    model,
    labels,
    workspace,
    include = [],
    lax,
    retryFailed,
    policy,
    budgetUsd,
    maxCalls,
    ...others
  } = options;
  refuseUnknown(others);
  if (include.length && !workspace) throw new InvalidCall("include needs a workspace to take its paths from");
  if (maxCalls !== undefined && !(Number.isSafeInteger(maxCalls) && maxCalls >= 0)) {
    throw new InvalidCall("maxCalls must be a whole number");
  }
  return {
    id: id || newId(), // Chosen here, so that a retried request starts no second run.
    input: encode(input ?? {}, "input"),
    model: model || process.env.CHIDORI_MODEL,
    labels: labelsOf(labels),
    callerVariables: providerVariables(),
    lax: lax || laxByDefault(),
    retryFailed,
    terms: {
      ...policySettings(policy || process.env.CHIDORI_POLICY),
      budgetUsd,
      maxCalls: maxCalls === undefined ? maxCalls : BigInt(maxCalls),
    },
    ...(workspace ? await upload(connection, workspace, include) : {}),
  };
}

export function newId(): string {
  return randomBytes(6).toString("hex");
}

/** Returns the names, and never the values, of this process's provider keys and URLs. */
export function providerVariables(): string[] {
  return Object.keys(process.env).filter((name) => process.env[name] && /_(API_KEY|BASE_URL)$/.test(name));
}

export function labelsOf(labels: Labels = {}): Record<string, string> {
  if (!isRecord(labels)) throw new InvalidCall('labels must be an object, such as { customer: "7" }');
  return Object.fromEntries(Object.entries(labels).map(([key, value]) => [key, textOf(value, `the label ${key}`)]));
}

export function textOf(value: unknown, what: string): string {
  if (typeof value === "string" || Number.isSafeInteger(value)) return String(value);
  throw new InvalidCall(`${what} must be a string or a whole number`);
}

function policySettings(policy: string | undefined) {
  if (!policy || PROFILES.includes(policy)) return { profile: policy };
  try {
    return { policy: { name: basename(policy), content: readFileSync(policy) } };
  } catch (error) {
    throw new InvalidCall(`cannot read the policy: ${messageOf(error)}`);
  }
}
