import { createStore } from "../../lib/store";
import { pause } from "./pause";
import type { RunData } from "./runData";
import { type Call, hasEnded, type LiveRun, type RunEvent } from "./types";

const DRAW_MS = 80;
const RETRY_MS = 1000;
// An ended call's pieces stay for this long, by when its recorded result is shown in their place.
const KEEP_PIECES_MS = 10_000;

export interface Calls {
  bySeq: ReadonlyMap<number, Call>;
  isComplete: boolean;
  error: Error | null;
}

/** What a call has streamed so far. */
export type Pieces = Partial<Record<"text" | "reasoning" | "tool_call" | "output", string>>;

/** A run's calls, kept current: they are read once in pages, and after that only what changes is sent. */
export class Progress {
  readonly calls = createStore<Calls>({ bySeq: new Map(), isComplete: false, error: null });
  readonly pieces = createStore<ReadonlyMap<number, Pieces>>(new Map());
  readonly status = createStore<LiveRun | null>(null);

  #calls = new Map<number, Call>();
  #pieces = new Map<number, Pieces>();
  #due = new Set<"calls" | "pieces">();

  constructor(
    private readonly data: RunData,
    private readonly runId: string,
  ) {}

  /** The stream is joined before the first page is read, so that no change falls between the two. */
  start(onCall: (call: Call) => void, signal: AbortSignal): void {
    const fail = (error: Error) => this.calls.set({ ...this.calls.get(), error });
    let isReading = false;
    const read = () => {
      if (!isReading) this.#read(signal).catch(fail);
      isReading = true;
    };
    const onEvent = (event: RunEvent) => {
      read();
      this.#apply(event);
      if (event.type === "call") onCall(event.call);
    };
    if (this.data.follow) this.data.follow(this.runId, onEvent, signal).catch(fail);
    else read();
  }

  async #read(signal: AbortSignal): Promise<void> {
    for (let next: string | null = "0"; next !== null && !signal.aborted; ) {
      const page: Awaited<ReturnType<RunData["calls"]>> | null = await this.data
        .calls(this.runId, next)
        .catch(unlessPassing);
      if (!page) {
        await pause(RETRY_MS);
        continue;
      }
      // The stream reports every later change, so what it has said of a call outranks a page.
      for (const call of page.items) if (!this.#calls.has(call.seq)) this.#calls.set(call.seq, call);
      next = page.next;
      this.calls.set({ bySeq: new Map(this.#calls), isComplete: next === null, error: null });
    }
  }

  #apply(event: RunEvent): void {
    if (event.type === "end") return;
    if (event.type === "status") {
      this.status.set(event.run);
    } else if (event.type === "call") {
      const { seq } = event.call;
      this.#calls.set(seq, event.call);
      this.#publishSoon("calls");
      const pieces = hasEnded(event.call) && this.#pieces.get(seq);
      if (pieces) setTimeout(() => this.#pieces.get(seq) === pieces && this.#pieces.delete(seq), KEEP_PIECES_MS);
    } else {
      const pieces = { ...this.#pieces.get(event.seq) };
      if (event.type !== "reset") {
        const kind = event.type === "stdout" || event.type === "stderr" ? "output" : event.type;
        pieces[kind] = (pieces[kind] ?? "") + event.text;
      }
      this.#pieces.set(event.seq, event.type === "reset" ? {} : pieces);
      this.#publishSoon("pieces");
    }
  }

  #publishSoon(what: "calls" | "pieces"): void {
    if (this.#due.has(what)) return;
    this.#due.add(what);
    setTimeout(() => {
      this.#due.delete(what);
      if (what === "pieces") this.pieces.set(new Map(this.#pieces));
      else this.calls.set({ ...this.calls.get(), bySeq: new Map(this.#calls) });
    }, DRAW_MS);
  }
}

function unlessPassing(error: Error & { reason?: string }): null {
  if (error.reason === "unreachable" || error.reason === "rate_limited") return null;
  throw error;
}
