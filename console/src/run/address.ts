/** The addresses of the run view. */

import { runPath, withQuery } from "../lib/router";

export function callAddress(runId: string, seq: number): string {
  return withQuery(runPath(runId), { call: seq });
}

export function conversationAddress(runId: string, conversation: number, seq?: number): string {
  return withQuery(runPath(runId), { tab: "conversation", chat: conversation, turn: seq });
}

export function compareAddress(a: string, b?: string): string {
  return withQuery("/compare", { a, b });
}
