/** Checking a value against a JSON Schema or any Standard Schema validator. */

import { Validator } from "@cfworker/json-schema";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { isRecord } from "../codec/values.js";
import { InvalidCall } from "../errors.js";

export type JsonSchema = { readonly [keyword: string]: unknown; readonly "~standard"?: never };
export type Checked = { value: unknown; problem?: undefined } | { problem: string };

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

  /** For a model. */
  get json(): JsonSchema {
    if (this.#json) return this.#json;
    if (!this.#standard?.jsonSchema) {
      throw new InvalidCall(`this ${this.#standard?.vendor} validator has no JSON Schema; give one as jsonSchema`);
    }
    const { $schema: _, ...json } = this.#standard.jsonSchema.input({ target: "draft-2020-12" });
    this.#json = json;
    return json;
  }

  /** A promise only if the validator is asynchronous. */
  check(value: unknown): Checked | Promise<Checked> {
    if (this.#standard) {
      const result = this.#standard.validate(value);
      return result instanceof Promise ? result.then(checkedOf) : checkedOf(result);
    }
    this.#validator ??= new Validator(structuredClone(this.json), "2020-12");
    const { valid, errors } = this.#validator.validate(comparable(value));
    if (valid) return { value };
    // The first errors only lead the way to the last.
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

/** The validator knows neither bigint nor undefined. */
function comparable(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value ?? null, (_, item) => (typeof item === "bigint" ? Number(item) : item)));
}
