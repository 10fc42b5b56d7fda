/** Tools: the agent's own functions that have an effect. */

import { isDeepStrictEqual } from "node:util";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { encode, isRecord, type Limits, type Recorded } from "../codec/values.js";
import { InvalidCall, InvalidValue } from "../errors.js";
import { type Caller, calling } from "./caller.js";
import { withoutMutation } from "./mutations.js";
import { refuseUnknown } from "./options.js";
import { type Checked, type JsonSchema, Schema } from "./schemas.js";

/** A tool as a model is told of it. */
export interface ToolDescription {
  name: string;
  description: string;
  inputSchema: JsonSchema;
}

/** Call it with its arguments, or give it to `chidori.prompt`. */
export type Tool<A = never, R = unknown> = ((args: A) => Promise<R>) & Readonly<ToolDescription>;

interface Definition<A, R> {
  name: string;
  description?: string;
  /** After a crash it runs again with the same `chidori.idempotencyKey`, and no person is asked. */
  idempotent?: boolean;
  run: (args: A) => R | Promise<R>;
}

/** What the tool loop needs of a tool, local or MCP. */
export interface Usable {
  check(args: unknown): Checked | Promise<Checked>;
  use(caller: Caller, given: unknown, checked: unknown): Promise<unknown>;
}

const CREDENTIAL_NAME = /KEY|TOKEN|SECRET|PASSW/i;
const SHORTEST_CREDENTIAL = 12;

const usables = new WeakMap<object, Usable>();

/** If a crash interrupts a tool, the run pauses until a person says whether it happened. */
export function defineTool<S extends StandardSchemaV1, R>(
  definition: Definition<StandardSchemaV1.InferOutput<S>, R> & {
    parameters: S;
    /** What a model is told, for a validator that cannot give its own JSON Schema. */
    jsonSchema?: JsonSchema;
  },
): Tool<StandardSchemaV1.InferInput<S>, Recorded<R>>;
export function defineTool<A = Record<string, unknown>, R = unknown>(
  definition: Definition<A, R> & { parameters?: JsonSchema },
): Tool<A, Recorded<R>>;
export function defineTool(
  definition: Definition<never, unknown> & { parameters?: JsonSchema | StandardSchemaV1; jsonSchema?: JsonSchema },
): Tool {
  const { name, description = "", idempotent = false, parameters, jsonSchema, run, ...others } = definition;
  refuseUnknown(others);
  if (!name || typeof name !== "string" || typeof run !== "function") {
    throw new InvalidCall("defineTool needs a name and a function, as in defineTool({ name, parameters, run })");
  }
  const schema = new Schema(parameters ?? { type: "object", properties: {} }, jsonSchema);
  const usable: Usable = {
    check: (args) => schema.check(args),
    use: (caller, args, checked) => {
      const message = { ...caller.message("tool", { name, args }), idempotent, defaults: defaultsOf(args, checked) };
      const requireAsCalled = holdToArguments(name, args, checked, caller.session.limits);
      return caller.run(message, name, async () => {
        requireAsCalled();
        return withoutMutation(name, [args], () => run(checked as never));
      });
    },
  };
  const tool = (args: unknown = {}) =>
    calling(async (caller) => {
      const checking = usable.check(args);
      const checked = checking instanceof Promise ? await checking : checking; // Keeps its place among other calls.
      if (checked.problem !== undefined) throw new InvalidCall(`invalid arguments for ${name}: ${checked.problem}`);
      return usable.use(caller, args, checked.value);
    });
  usables.set(tool, usable);
  return Object.defineProperties(tool, {
    name: { value: name },
    description: { value: description },
    inputSchema: { get: () => schema.json },
  }) as unknown as Tool;
}

/**
 * Policy, and perhaps a person, allow a tool's arguments as they are when it is called. The function that this returns
 * throws if they have changed since. `checked` is what the tool will get, which a validator may have copied.
 */
function holdToArguments(name: string, given: unknown, checked: unknown, limits: Limits): () => void {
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

/** What a validator has added to the arguments or changed in them. A person who approves the call must see that too. */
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

/** The daemon stores what it shows, and does not know the variables of a process that it has not launched. */
function withoutCredentials(text: string): string {
  let result = text;
  for (const [name, secret = ""] of text.length < SHORTEST_CREDENTIAL ? [] : Object.entries(process.env)) {
    if (secret.length >= SHORTEST_CREDENTIAL && CREDENTIAL_NAME.test(name)) {
      result = result.replaceAll(secret, () => `<$${name}>`);
    }
  }
  return result;
}

export function usableOf(tool: Tool): Usable {
  const usable = usables.get(tool);
  if (!usable) throw new InvalidCall("a tool must come from defineTool, or be the name of an MCP server or tool");
  return usable;
}

export async function listTools(caller: Caller, names: readonly string[]): Promise<ToolDescription[]> {
  type Listed = { name: string; description: string; input_schema: JsonSchema };
  const listed = await caller.call<Listed[]>("list_tools", { names });
  return listed.map(({ name, description, input_schema }) => ({ name, description, inputSchema: input_schema }));
}
