/** HTTP requests that the daemon sends and records. */

import { isUtf8 } from "node:buffer";
import { withOrigin } from "../codec/failures.js";
import { bufferOf, encode, parseJson } from "../codec/values.js";
import { HttpError } from "../errors.js";
import type { Call } from "../runtime/messages.js";
import { type Caller, resultOf } from "./caller.js";
import { type Keyed, refuseUnknown, seconds } from "./options.js";
import { type Retried, withRetry } from "./retries.js";

type Param = string | number | bigint | boolean;

/** The options of `chidori.http`. */
export interface HttpOptions extends Keyed, Retried {
  /** Query parameters to add to the URL. An array repeats its parameter. */
  params?: Record<string, Param | readonly Param[]>;
  headers?: Record<string, string>;
  /** A value to send as JSON, in place of `body`. It also sets the content type. */
  json?: unknown;
  body?: string | Uint8Array;
  /** How long the request may take, 60,000 by default. */
  timeoutMs?: number;
  /** True by default. */
  followRedirects?: boolean;
  /** Says that the request is safe to repeat. After a crash it is then sent again, and no person is asked. */
  idempotent?: boolean;
}

/** A response as the journal has it. */
export interface HttpResult {
  status: number;
  url: string;
  headers: [string, string][];
  body: string | Uint8Array;
}

/** A recorded response, with its whole body. */
export class HttpResponse {
  readonly status: number;
  /** The final URL, after any redirects. */
  readonly url: string;
  readonly headers: Headers;
  /** The body. */
  readonly bytes: Uint8Array;
  #seq: bigint;

  constructor(result: HttpResult, seq: bigint) {
    this.status = result.status;
    this.url = result.url;
    this.headers = headersOf(result);
    this.bytes = Buffer.from(result.body);
    this.#seq = seq;
  }

  /** The body, decoded with the charset of the content type, or else as UTF-8. */
  get text(): string {
    const charset = /charset="?([\w-]+)/i.exec(this.headers.get("content-type") ?? "")?.[1];
    try {
      return new TextDecoder(charset).decode(this.bytes);
    } catch {
      return new TextDecoder().decode(this.bytes);
    }
  }

  /** Parses the body as JSON. An integer past 2^53 becomes a bigint. */
  json<T = unknown>(): T {
    return parseJson(this.text) as T;
  }

  /** Throws `HttpError` if the status is 400 or more, and else returns this response. */
  throwForStatus(): this {
    if (this.status < 400) return this;
    const error = Object.assign(new HttpError(`HTTP ${this.status} from ${this.url}`), { status: this.status });
    throw withOrigin(error, this.#seq); // so that `--retry-failed` makes this request again
  }
}

/** Converts the recorded headers. `Headers` takes only one character for each byte, so UTF-8 is spelt as Latin-1. */
export function headersOf({ headers }: HttpResult): Headers {
  return new Headers(headers.map(([name, value]): [string, string] => [name, Buffer.from(value).toString("latin1")]));
}

export function httpMessage(caller: Caller, method: string, url: string, options: HttpOptions, stream = false): Call {
  const {
    params = {},
    headers = {},
    json,
    body,
    timeoutMs,
    followRedirects,
    idempotent,
    retry,
    key,
    ...others
  } = options;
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
    // A body that is text is recorded as text, so that it can be read in a trace or a diff.
    body: content instanceof Uint8Array && isUtf8(content) ? bufferOf(content).toString() : content,
    timeout_s: seconds(timeoutMs),
    follow_redirects: followRedirects,
    stream,
  };
  return withRetry({ ...caller.message("http", args, key), idempotent }, retry);
}

export async function request(caller: Caller, message: Call): Promise<HttpResponse> {
  const outcome = await caller.outcome(message);
  return new HttpResponse(resultOf(outcome), outcome.seq);
}

/** Encodes a query's name or value as the other SDKs do, so that all of them record the same URL. */
function quote(text: string): string {
  return encodeURIComponent(text.toWellFormed())
    .replace(/[!'()*]/g, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`)
    .replaceAll("%20", "+");
}
