import createClient from "openapi-fetch";
import { parseJson } from "../lib/json";
import { createKeptStore } from "../lib/store";
import { isFromProxy, reportUnreachable } from "./connection";
import type { paths } from "./schema";
import type { Schemas } from "./types";

/** A request that failed. `reason` is the API's, or `unreachable` if no answer came. */
export class ApiError extends Error {
  constructor(
    readonly reason: string,
    message: string,
  ) {
    super(message);
  }
}

/** The half of a session that scripts can read. The other half is a cookie. It is null while signed out. */
export const sessionProof = createKeptStore("chidorid.session");

export const api = createClient<paths>({ fetch: send });

/** Return the body of a response: `await body(api.GET("/v1/runs"))`. */
export async function body<T>(pending: Promise<{ data?: T }>): Promise<T> {
  return (await pending).data as T;
}

/** A body with one more field, whose JSON is sent as it was typed. Parsing it here could round its numbers. */
export function withJsonField<Body extends object>(fields: Body, name: keyof Body, json: string) {
  const others = JSON.stringify({ ...fields, [name]: undefined }).slice(1, -1);
  return { body: fields, bodySerializer: () => `{${others && `${others},`}${JSON.stringify(name)}:${json}}` };
}

export function forRun(run_id: string) {
  return { params: { path: { run_id } } };
}

/** Send a request as the signed-in person, and throw an `ApiError` unless it succeeds. */
async function send(request: Request): Promise<Response> {
  const proof = sessionProof.get();
  if (proof) request.headers.set("Chidori-Session", proof);

  const response = await fetch(request).catch(() => null);
  request.signal.throwIfAborted();
  if (!response || isFromProxy(response)) {
    reportUnreachable();
    throw new ApiError("unreachable", "The daemon cannot be reached. Try again once it is back.");
  }
  if (response.ok) return Object.assign(response, { json: async () => parseJson(await response.text()) });

  const isSigningIn = request.method === "POST" && request.url.endsWith("/v1/session");
  if (response.status === 401 && !isSigningIn && proof === sessionProof.get()) sessionProof.set(null);
  const refusal: Schemas["ErrorResponse"] | null = await response.json().catch(() => null);
  throw new ApiError(refusal?.error?.reason ?? "unknown", refusal?.error?.message ?? `HTTP status ${response.status}`);
}
