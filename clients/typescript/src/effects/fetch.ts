/** An implementation of the standard `fetch` whose requests the daemon sends and records. */

import { STATUS_CODES } from "node:http";
import { parseJson } from "../codec/values.js";
import { HttpError } from "../errors.js";
import type { RawDelta } from "../runtime/messages.js";
import { type Caller, withCaller } from "./caller.js";
import { type HttpResult, headersOf, httpMessage } from "./http.js";
import type { Keyed } from "./options.js";
import { Streamed } from "./streams.js";

/** The standard options of `fetch`, with `key` and `idempotent` as for `chidori.http`. */
export type FetchInit = RequestInit & Keyed & { idempotent?: boolean };

const BOUNDARY = "chidori-5c1e0b7d9a3f4e62b8d4";
const TIMEOUT_MS = 300_000; // the timeout of Node's own fetch
const STREAMED_TYPES = /event-stream|nd-?json|jsonl|json-seq/i;
const WITHOUT_BODY = [204, 205, 304];

const nativeFetch = globalThis.fetch;

/**
 * Works as the standard `fetch`, but each request is a recorded call, subject to policy. In a launched agent this is
 * also the global `fetch`.
 *
 * Server-sent events and JSON lines can be read as they arrive. Any other response is returned once it has ended.
 */
export function fetch(input: string | URL | Request, init?: FetchInit): Promise<Response> {
  const url = input instanceof Request ? input.url : String(input);
  // The gateway records its own requests, and `data:` and `blob:` URLs have no side effect.
  if (isForGateway(url) || /^(data|blob):/i.test(url)) return nativeFetch(input, init);
  const signal = init?.signal ?? (input instanceof Request ? input.signal : undefined);
  return withCaller((caller) => exchange(caller, new Request(input, init), init ?? {}), signal);
}

function isForGateway(url: string): boolean {
  const gateway = process.env.CHIDORI_GATEWAY_URL?.replace(/\/$/, "");
  return !!gateway && url.startsWith(gateway) && /^($|[/?#])/.test(url.slice(gateway.length));
}

async function exchange(caller: Caller, request: Request, { key, idempotent, body: given }: FetchInit) {
  const headers = Object.fromEntries(request.headers);
  let body = request.body ? Buffer.from(await request.arrayBuffer()) : undefined;
  const boundary = /^multipart\/.*boundary=(.+)$/.exec(headers["content-type"] ?? "")?.[1];
  if (body && boundary && (given instanceof FormData || boundary.includes("formdata-undici"))) {
    // FormData picks a random boundary, with which the call would never match its record.
    headers["content-type"] = `multipart/form-data; boundary=${BOUNDARY}`;
    body = Buffer.from(body.toString("latin1").replaceAll(boundary, BOUNDARY), "latin1");
  }
  const followRedirects = request.redirect === "follow";
  const options = { headers, body, timeoutMs: TIMEOUT_MS, followRedirects, key, idempotent };
  const download = new Download(new Streamed(caller, httpMessage(caller, request.method, request.url, options, true)));
  const [head, content] = await download.start();
  if (request.redirect === "error" && [301, 302, 303, 307, 308].includes(head.status)) {
    throw new TypeError("fetch failed", { cause: new HttpError("unexpected redirect") });
  }
  const response = new Response(WITHOUT_BODY.includes(head.status) || request.method === "HEAD" ? null : content, {
    status: head.status,
    statusText: STATUS_CODES[head.status],
    headers: headersOf(head),
  });
  return Object.defineProperties(response, {
    url: { value: head.url },
    redirected: { value: followRedirects && URL.canParse(head.url) && !isSamePlace(head.url, request.url) },
    json: { value: async () => parseJson(await response.text()), writable: true, configurable: true },
  });
}

/** Compares URLs without their queries, since the recorded query may be redacted. */
function isSamePlace(...urls: string[]): boolean {
  return new Set(urls.map((url) => new URL(url)).map(({ origin, pathname }) => origin + pathname)).size === 1;
}

/**
 * Reads a response's body from the deltas of its call. If the daemon restarts and sends the request again, the part
 * that was read already is checked and skipped.
 */
class Download {
  #read: Buffer[] = [];
  /** After a restart of the daemon, the bytes that were read already. They must arrive again before any new ones. */
  #toRepeat: Buffer = Buffer.alloc(0);

  constructor(private readonly call: Streamed<HttpResult>) {}

  /**
   * Returns the response's head and its body.
   *
   * The journal records the order of outcomes, but not that of deltas. So that races between requests repeat on replay,
   * this waits for the outcome, unless the content type is one that programs read as it arrives.
   */
  async start(): Promise<[HttpResult, Buffer | ReadableStream<Uint8Array>]> {
    for (let delta = await this.#next(); delta; delta = await this.#next()) {
      if (delta.kind !== "head") continue;
      const head: HttpResult = JSON.parse(delta.text);
      if (!STREAMED_TYPES.test(headersOf(head).get("content-type") ?? "")) continue;
      return [head, new ReadableStream({ pull: (to) => this.#pull(to), cancel: () => this.call.cancel() })];
    }
    const result = this.call.result as HttpResult;
    return [result, Buffer.from(result.body)];
  }

  async #pull(to: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    for (let delta = await this.#next(); delta; delta = await this.#next()) {
      if (delta.kind === "reset") this.#toRepeat = Buffer.concat(this.#read);
      if (delta.kind !== "text" && delta.kind !== "bytes") continue;
      const fresh = await this.#withoutRepeats(Buffer.from(delta.text, delta.kind === "bytes" ? "base64" : "utf8"));
      if (fresh.length) return to.enqueue(Buffer.from(fresh));
    }
    this.#toRepeat = Buffer.concat(this.#read);
    const rest = await this.#withoutRepeats(Buffer.from(this.call.result?.body ?? ""), true);
    if (rest.length) to.enqueue(rest);
    to.close();
  }

  async #withoutRepeats(piece: Buffer, isWhole = false): Promise<Buffer> {
    const known = isWhole ? this.#toRepeat : this.#toRepeat.subarray(0, piece.length);
    if (!piece.subarray(0, known.length).equals(known)) {
      // Read to the end rather than cancel. A replay sees no restart, so it would not repeat the cancel.
      while (await this.#next());
      throw new TypeError("terminated", { cause: new HttpError("the daemon restarted, and the response differs") });
    }
    const fresh = piece.subarray(known.length);
    this.#toRepeat = this.#toRepeat.subarray(known.length);
    this.#read.push(fresh);
    return fresh;
  }

  async #next(): Promise<RawDelta | undefined> {
    try {
      return await this.call.next();
    } catch (error) {
      // The standard `fetch` throws a TypeError here, which libraries catch and retry.
      throw error instanceof HttpError ? new TypeError("fetch failed", { cause: error }) : error;
    }
  }
}
