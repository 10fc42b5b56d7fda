import { createParser } from "eventsource-parser";
import { ApiError, api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { pause } from "./pause";
import type { RunEvent } from "./types";

const REJOIN_MS = 1000;
// A finished run can be retried, so it is still asked now and then.
const AFTER_END_MS = 2500;
const LASTING_REASONS = ["not_found", "unauthenticated", "forbidden", "invalid"];

/** Read a run's events, and rejoin the stream where it broke off. This rejects only if rejoining cannot help. */
export async function followRun(
  run_id: string,
  onEvent: (event: RunEvent) => void,
  signal: AbortSignal,
): Promise<void> {
  let after = "now";
  let hasEnded = false;

  async function read(stop: AbortSignal) {
    const params = { path: { run_id }, query: { after } };
    const { data } = await api.GET("/v1/runs/{run_id}/events", { params, parseAs: "stream", signal: stop });
    const parser = createParser({
      onEvent({ id, data }) {
        const event: RunEvent | ({ type: "error" } & Schemas["ErrorResponse"]) = JSON.parse(data);
        if (event.type === "error") throw new ApiError(event.error.reason, event.error.message);
        [after, hasEnded] = [id ?? after, event.type === "end"];
        onEvent(event);
      },
    });
    const reader = data?.getReader();
    const decoder = new TextDecoder();
    for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
      parser.feed(decoder.decode(piece.value, { stream: true }));
    }
  }

  while (!signal.aborted) {
    // A browser opens only six connections to one server, so a hidden tab gives its own back.
    if (!document.hidden || after === "now") {
      const reading = new AbortController();
      const stop = AbortSignal.any([signal, reading.signal]);
      const watch = setInterval(() => document.hidden && after !== "now" && reading.abort(), REJOIN_MS);
      try {
        await read(stop);
      } catch (error) {
        if (error instanceof ApiError && LASTING_REASONS.includes(error.reason)) throw error;
      } finally {
        clearInterval(watch);
        reading.abort();
      }
    }
    await pause(hasEnded ? AFTER_END_MS : REJOIN_MS);
  }
}
