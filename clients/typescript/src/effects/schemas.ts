/** Checks values against a JSON Schema or any Standard Schema validator, such as Zod's. */

import { Validator } from "@cfworker/json-schema";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { isRecord } from "../codec/values.js";
import { InvalidCall } from "../errors.js";

/** A JSON Schema (draft 2020-12), as a plain object. */
export type JsonSchema = { readonly [keyword: string]: unknown; readonly "~standard"?: never };
/** A value as the validator returned it, or the reason why it does not fit. */
export type Checked = { value: unknown; problem?: undefined } | { problem: string };

/** Gives both kinds of schema one interface. */
export class Schema {
  #standard?: StandardSchemaV1.Props & Partial<StandardJSONSchemaV1.Props>;
  #json?: JsonSchema;
  #validator?: Validator;

  constructor(given: JsonSchema | StandardSchemaV1, json?: JsonSchema) {
    this.#standard = given["~standard"];
    if (!this.#standard && !isRecord(given)) {
      throw new InvalidCall("a schema must be a JSON Schema object or a Standard Schema validator");
    }
    this.#json = json ?? (this.#standard ? undefined : (given as JsonSchema));
  }

  /** The JSON Schema to show to a model. Throws if the validator cannot produce one and none was given. */
  get json(): JsonSchema {
    if (this.#json) return this.#json;
    if (!this.#standard?.jsonSchema) {
      throw new InvalidCall(`this ${this.#standard?.vendor} validator has no JSON Schema; give one as jsonSchema`);
    }
    const { $schema: _, ...json } = this.#standard.jsonSchema.input({ target: "draft-2020-12" });
    this.#json = json;
    return json;
  }

  /** Checks a value. The result is a promise only if the validator is asynchronous. */
  check(value: unknown): Checked | Promise<Checked> {
    if (this.#standard) {
      const result = this.#standard.validate(value);
      return result instanceof Promise ? result.then(checkedOf) : checkedOf(result);
    }
    this.#validator ??= new Validator(structuredClone(this.json), "2020-12");
    const { valid, errors } = this.#validator.validate(comparable(value));
    if (valid) return { value };
    // The validator reports each enclosing schema first, so the last error is the specific one.
    const { instanceLocation = "", error = "" } = errors.findLast((each) => each.keyword !== "false") ?? {};
    return { problem: `${instanceLocation.slice(2).replaceAll("/", ".") || "value"}: ${error}` };
  }
}

function checkedOf(result: StandardSchemaV1.Result<unknown>): Checked {
  if (!result.issues) return { value: result.value };
  const problems = result.issues.map(({ path = [], message }) => {
    const keys = path.map((part) => String(typeof part === "object" ? part.key : part));
    return `${keys.join(".") || "value"}: ${message}`;
  });
  return { problem: problems.join("; ") };
}

/** Converts a value to plain JSON types, since the validator knows neither bigint nor undefined. */
function comparable(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value ?? null, (_, item) => (typeof item === "bigint" ? Number(item) : item)));
}
