import type { Message, Part, Turn } from "../data/types";

/** A message, with the results of its tool calls in the order of those calls. */
export interface Paired extends Message {
  results: Part[];
}

export interface PairedTurn {
  turn: Turn;
  said: Paired[];
  reply: Paired | null;
}

/** Move each tool's result from the request that handed it in to the reply that asked for it. */
export function pairResults(turns: Turn[]): PairedTurn[] {
  let asking: Paired | null = null;

  function pair(message: Message): Paired {
    const paired: Paired = { role: message.role, parts: [], results: [] };
    if (message.role === "assistant") asking = paired;
    for (const part of message.parts) {
      const call = part.call !== null && asking?.parts.filter(({ kind }) => kind === "call")[part.call];
      if (asking && part.call !== null && call && call.name === part.name && !asking.results[part.call]) {
        asking.results[part.call] = part;
      } else {
        paired.parts.push(part);
      }
    }
    return paired;
  }

  return turns.map((turn) => ({
    turn,
    said: turn.said.map(pair).filter((message) => message.parts.length),
    reply: turn.reply && pair(turn.reply),
  }));
}
