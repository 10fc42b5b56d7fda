/** Recorded outcomes that the daemon sends ahead of their calls, so that a replay needs no round trip for each. */

import { createHash } from "node:crypto";
import type { Recorded, Stretch } from "../gen/chidori_proto/v1/host_call_pb.js";
import type { Call, Outgoing } from "./messages.js";

/**
 * A queue of recorded outcomes (`Stretch` in the protocol). A call can take only the first. Any other call empties the
 * queue, and is left for the daemon to match.
 */
export class PrefetchBatch {
  /** In reverse, so that the next one is last. */
  #entries: Recorded[] = [];
  #unreported = 0;

  constructor(private lastSentNumber = 0n) {}

  /** Replaces the queue, unless the daemon made this batch before it had seen the latest call. */
  fill({ afterNumber, entries }: Stretch): void {
    if (afterNumber >= this.lastSentNumber) this.#entries = entries.toReversed();
  }

  /** Removes and returns the first entry if it is this call's. */
  take({ function: name, key = "", args = new Uint8Array() }: Call): Recorded | undefined {
    const entry = this.#entries.at(-1);
    if (entry?.function !== name || entry.key !== key || entry.digest !== digestOf(args)) return undefined;
    this.#unreported++;
    return this.#entries.pop();
  }

  /** Empties the queue, since the call with this number is being sent to the daemon. */
  invalidate(sentNumber: bigint): void {
    this.#entries = [];
    this.lastSentNumber = sentNumber;
  }

  /** Returns the message, if one is due, that says how many entries were taken. It must precede any other. */
  reportTaken(): Outgoing[] {
    const count = this.#unreported;
    this.#unreported = 0;
    return count ? [{ case: "taken", value: { count } }] : [];
  }
}

function digestOf(args: Uint8Array): string {
  return createHash("sha256").update(args).digest("hex").slice(0, 40);
}
