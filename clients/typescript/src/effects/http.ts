/** HTTP that the daemon performs and records. */

import { isUtf8 } from "node:buffer";
import { withOrigin } from "../codec/failures.js";
import { bufferOf, encode, parseJson } from "../codec/values.js";
import { HttpError } from "../errors.js";
import type { Call } from "../runtime/messages.js";
import { type Caller, resultOf } from "./caller.js";
import { type Keyed, refuseUnknown, seconds } from "./options.js";

type Param = string | number | bigint | boolean;

export interface HttpOptions extends Keyed {
  params?: Record<string, Param | readonly Param[]>;
  headers?: Record<string, string>;
  json?: unknown;
  body?: string | Uint8Array;
  timeoutMs?: number;
  followRedirects?: boolean;
  /** After a crash it is sent again, and no person is asked. */
  idempotent?: boolean;
}

export interface HttpResult {
  status: number;
  url: string;
  headers: [string, string][];
  body: string | Uint8Array;
}

export class HttpResponse {
  readonly status: number;
  readonly url: string;
  readonly headers: Headers;
  readonly bytes: Uint8Array;
  #seq: bigint;

  constructor(result: HttpResult, seq: bigint) {
    this.status = result.status;
    this.url = result.url;
    this.headers = headersOf(result);
    this.bytes = Buffer.from(result.body);
    this.#seq = seq;
  }

  get text(): string {
    const charset = /charset="?([\w-]+)/i.exec(this.headers.get("content-type") ?? "")?.[1];
    try {
      return new TextDecoder(charset).decode(this.bytes);
    } catch {
      return new TextDecoder().decode(this.bytes);
    }
  }

  /** An integer past 2^53 is a bigint. */
  json<T = unknown>(): T {
    return parseJson(this.text) as T;
  }

  throwForStatus(): this {
    if (this.status < 400) return this;
    const error = Object.assign(new HttpError(`HTTP ${this.status} from ${this.url}`), { status: this.status });
    throw withOrigin(error, this.#seq); // so that `--retry-failed` makes this request again
  }
}

/** `Headers` holds one character for each byte. */
export function headersOf({ headers }: HttpResult): Headers {
  return new Headers(headers.map(([name, value]): [string, string] => [name, Buffer.from(value).toString("latin1")]));
}

export function httpMessage(caller: Caller, method: string, url: string, options: HttpOptions, stream = false): Call {
  const { params = {}, headers = {}, json, body, timeoutMs, followRedirects, idempotent, key, ...others } = options;
  refuseUnknown(others);
  const named = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));
  const hasJson = json !== undefined && json !== null;
  const content = hasJson ? encode(json, "json") : body;
  const query = Object.entries(params)
    .flatMap(([name, values]) => [values].flat().map((value) => `${quote(name)}=${quote(String(value))}`))
    .join("&");
  const args = {
    method,
    url: query ? `${url.split("#")[0]}${url.includes("?") ? "&" : "?"}${query}` : url,
    headers: hasJson ? { "content-type": "application/json", ...named } : named,
    // As text it can be read in a trace, and in a diff.
    body: content instanceof Uint8Array && isUtf8(content) ? bufferOf(content).toString() : content,
    timeout_s: seconds(timeoutMs),
    follow_redirects: followRedirects,
    stream,
  };
  return { ...caller.message("http", args, key), idempotent };
}

export async function request(caller: Caller, message: Call): Promise<HttpResponse> {
  const outcome = await caller.outcome(message);
  return new HttpResponse(resultOf(outcome), outcome.seq);
}

/** As the other SDKs spell a query, so that the recorded URL is the same. */
function quote(text: string): string {
  return encodeURIComponent(text.toWellFormed())
    .replace(/[!'()*]/g, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`)
    .replaceAll("%20", "+");
}
