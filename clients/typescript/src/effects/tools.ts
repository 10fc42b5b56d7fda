/** Tools, which are the agent's own functions that have a side effect. */

import { isDeepStrictEqual } from "node:util";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { encode, isRecord, type Limits, type Recorded } from "../codec/values.js";
import { InvalidCall, InvalidValue } from "../errors.js";
import { type Caller, withCaller } from "./caller.js";
import { withoutMutation } from "./mutations.js";
import { refuseUnknown } from "./options.js";
import { type Retried, withRetry } from "./retries.js";
import { type Checked, type JsonSchema, Schema } from "./schemas.js";

/** What a model is told about a tool. */
export interface ToolDescription {
  name: string;
  description: string;
  /** The JSON Schema of the tool's arguments. */
  inputSchema: JsonSchema;
}

/** A tool from `defineTool`. Call it with its arguments, or list it in the `tools` of `chidori.prompt`. */
export type Tool<A = never, R = unknown> = ((args: A) => Promise<R>) & Readonly<ToolDescription>;

interface Definition<A, R> extends Retried {
  /** The name that models, policy rules and the journal know the tool by. */
  name: string;
  /** Tells a model what the tool does, and when to use it. */
  description?: string;
  /**
   * Says that the tool is safe to repeat. After a crash it then runs again, with the same `chidori.idempotencyKey`, and
   * no person is asked.
   */
  idempotent?: boolean;
  /** The tool's function. It gets the checked arguments, and must not change them. */
  run: (args: A) => R | Promise<R>;
}

/** What the tool loop needs in order to run a tool, whether the agent's own or an MCP server's. */
export interface ToolRunner {
  check(args: unknown): Checked | Promise<Checked>;
  /** Makes the call. `given` is recorded, and `checked`, which `check` returned, is what the function gets. */
  use(caller: Caller, given: unknown, checked: unknown): Promise<unknown>;
}

const CREDENTIAL_NAME = /KEY|TOKEN|SECRET|PASSW/i;
const SHORTEST_CREDENTIAL = 12;

const runners = new WeakMap<object, ToolRunner>();

/**
 * Defines a tool: a function with a side effect, which is subject to policy and whose result is recorded.
 *
 * If a crash interrupts a tool that is not `idempotent`, the run pauses until a person says whether it happened.
 *
 * @example
 * const publish = defineTool({
 *   name: "publish",
 *   parameters: z.object({ text: z.string() }),
 *   run: ({ text }) => console.log(text),
 * });
 */
export function defineTool<S extends StandardSchemaV1, R>(
  definition: Definition<StandardSchemaV1.InferOutput<S>, R> & {
    /** A Standard Schema validator of the arguments, such as a Zod object. */
    parameters: S;
    /** The schema to show to a model, if the validator cannot produce its own JSON Schema. */
    jsonSchema?: JsonSchema;
  },
): Tool<StandardSchemaV1.InferInput<S>, Recorded<R>>;
/**
 * Defines a tool whose `parameters` are a JSON Schema: a function with a side effect, which is subject to policy and
 * whose result is recorded.
 *
 * If a crash interrupts a tool that is not `idempotent`, the run pauses until a person says whether it happened.
 */
export function defineTool<A = Record<string, unknown>, R = unknown>(
  definition: Definition<A, R> & { parameters?: JsonSchema },
): Tool<A, Recorded<R>>;
export function defineTool(
  definition: Definition<never, unknown> & { parameters?: JsonSchema | StandardSchemaV1; jsonSchema?: JsonSchema },
): Tool {
  const { name, description = "", idempotent = false, retry, parameters, jsonSchema, run, ...others } = definition;
  refuseUnknown(others);
  if (!name || typeof name !== "string" || typeof run !== "function") {
    throw new InvalidCall("defineTool needs a name and a function, as in defineTool({ name, parameters, run })");
  }
  const schema = new Schema(parameters ?? { type: "object", properties: {} }, jsonSchema);
  const runner: ToolRunner = {
    check: (args) => schema.check(args),
    use: (caller, args, checked) => {
      const message = { ...caller.message("tool", { name, args }), idempotent, defaults: defaultsOf(args, checked) };
      const requireAsCalled = guardArguments(name, args, checked, caller.session.limits);
      return caller.run(withRetry(message, retry), name, async () => {
        requireAsCalled();
        return withoutMutation(name, [args], () => run(checked as never));
      });
    },
  };
  const tool = (args: unknown = {}) =>
    withCaller(async (caller) => {
      const checking = runner.check(args);
      // A needless `await` would let calls that the agent makes later overtake this one.
      const checked = checking instanceof Promise ? await checking : checking;
      if (checked.problem !== undefined) throw new InvalidCall(`invalid arguments for ${name}: ${checked.problem}`);
      return runner.use(caller, args, checked.value);
    });
  runners.set(tool, runner);
  return Object.defineProperties(tool, {
    name: { value: name },
    description: { value: description },
    inputSchema: { get: () => schema.json },
  }) as unknown as Tool;
}

/**
 * Returns a function that throws if a tool's arguments have changed since now. The policy, and perhaps a person, allow
 * the arguments as they are at the call, so the tool must not run with others. `checked` is what the tool will get,
 * which a validator may have copied from `given`.
 */
function guardArguments(name: string, given: unknown, checked: unknown, limits: Limits): () => void {
  const copy = encodedIfPossible(checked, limits);
  const [watched, allowed] = copy ? [checked, copy] : [given, encode(given, name, limits)];
  return () => {
    if (encodedIfPossible(watched, limits)?.equals(allowed)) return;
    throw new InvalidValue(`${name} did not run, since its arguments changed after it was called; pass a copy`);
  };
}

function encodedIfPossible(value: unknown, limits: Limits): Buffer | undefined {
  try {
    return encode(value, "", limits);
  } catch {
    return undefined;
  }
}

/** Returns what the validator added to the arguments or changed in them, for a person who approves the call to see. */
function defaultsOf(given: unknown, checked: unknown): Uint8Array | undefined {
  if (given === checked) return undefined;
  const [before, after] =
    isRecord(given) && isRecord(checked) ? [given, checked] : [{ args: given }, { args: checked }];
  const changed = Object.entries(after).filter(([key, value]) => !isDeepStrictEqual(value, before[key]));
  if (changed.length === 0) return undefined;
  return encode(Object.fromEntries(changed.map(([key, value]) => [key, shown(value)])), "the defaults");
}

function shown(value: unknown): unknown {
  if (typeof value === "string") return withoutCredentials(value);
  try {
    encode(value, "a default");
    return value ?? null;
  } catch {
    return `<${Object(value).constructor?.name ?? "object"}>`;
  }
}

/**
 * Replaces the credentials of this process's environment with their names. The daemon stores the defaults that it
 * shows, and cannot redact the variables of a process that it did not launch.
 */
function withoutCredentials(text: string): string {
  let result = text;
  for (const [name, secret = ""] of text.length < SHORTEST_CREDENTIAL ? [] : Object.entries(process.env)) {
    if (secret.length >= SHORTEST_CREDENTIAL && CREDENTIAL_NAME.test(name)) {
      result = result.replaceAll(secret, () => `<$${name}>`);
    }
  }
  return result;
}

export function runnerOf(tool: Tool): ToolRunner {
  const runner = runners.get(tool);
  if (!runner) throw new InvalidCall("a tool must come from defineTool, or be the name of an MCP server or tool");
  return runner;
}

export async function listTools(caller: Caller, names: readonly string[]): Promise<ToolDescription[]> {
  type Listed = { name: string; description: string; input_schema: JsonSchema };
  const listed = await caller.call<Listed[]>("list_tools", { names });
  return listed.map(({ name, description, input_schema }) => ({ name, description, inputSchema: input_schema }));
}
