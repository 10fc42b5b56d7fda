import type { Schemas } from "../../api/types";
import type { Page, RunData } from "./runData";
import { fieldsOfCall, fieldsOfRun, firstMatch } from "./search";
import type * as T from "./types";

/** What `chidorictl report` writes into a page. clients/ctl/chidorictl/page/contents.py builds it. */
interface Contents {
  run_id: string;
  runs: Record<string, EmbeddedRun>;
  comparisons: Record<string, { calls: T.Comparison; files: T.FileDiff[] }>;
  /** The page of a backtest has this, and no `run_id`. */
  backtest?: Schemas["BacktestResults"];
  texts: string[];
}

interface EmbeddedRun {
  overview: T.Overview;
  details: T.CallDetail[];
  conversations: { summary: T.Conversation; turns: T.Turn[] }[];
  changes: Record<string, T.FileDiff[]>;
  children: T.Child[];
  crashes: T.Crash[];
  source: T.SourceChain[];
  source_changes: Record<string, T.FileDiff[]>;
  output: string;
}

/** What a report is about: a run, or else a backtest. */
export type Subject = Pick<Contents, "run_id" | "backtest">;

/** Return the subject of a report, and the data of its runs. */
export function embedded(json: string): [Subject, RunData] {
  const contents: Contents = JSON.parse(json);
  unpack(contents, contents.texts);
  const runs = new Map(Object.entries(contents.runs));
  for (const { details, conversations } of runs.values()) {
    const turns = new Map(conversations.flatMap((each) => each.turns).map((turn) => [turn.call.seq, turn]));
    for (const detail of details) detail.turn = turns.get(detail.call.seq) ?? null;
  }
  const run = (id: string) => runs.get(id) ?? missing(`the run ${id}`);
  const compared = (id: string, other: string) => contents.comparisons[`${id} ${other}`] ?? missing("this comparison");

  const data: RunData = {
    has: (id) => runs.has(id),
    overview: async (id) => run(id).overview,
    calls: async (id) => whole(run(id).details.map((detail) => detail.call)),
    call: async (id, seq) => run(id).details.find((detail) => detail.call.seq === seq) ?? missing(`seq ${seq}`),
    conversations: async (id) => whole(run(id).conversations.map((each) => each.summary)),
    turns: async (id, first, page) =>
      whole(
        run(id)
          .conversations.find((each) => each.summary.id === first)
          ?.turns.slice(Number(page)),
      ),
    async search(id, text) {
      const inCalls = run(id).details.map((detail) => firstMatch(detail.call.seq, fieldsOfCall(detail), text));
      return whole([firstMatch(0, fieldsOfRun(run(id).overview), text), ...inCalls].filter((each) => each !== null));
    },
    changes: async (id, seq) => whole(run(id).changes[seq]),
    children: async (id) => whole(run(id).children),
    crashes: async (id) => run(id).crashes,
    source: async (id) => run(id).source,
    sourceChanges: async (id, commit) => whole(run(id).source_changes[commit]),
    output: async (id, page) => ({ text: page === "0" ? run(id).output : "", end: "end", hasMore: false }),
    compare: async (id, other) => compared(id, other).calls,
    compareFiles: async (id, other) => whole(compared(id, other).files),
  };
  return [contents, data];
}

/** A long text is written once, and each use of it is `{"$text": number}`. */
function unpack(value: object, texts: string[]): void {
  for (const [key, item] of Object.entries(value)) {
    if (typeof item !== "object" || item === null) continue;
    if ("$text" in item) Reflect.set(value, key, texts[item.$text]);
    else unpack(item, texts);
  }
}

function whole<Item>(items: Item[] = []): Page<Item> {
  return { items, next: null };
}

function missing(what: string): never {
  throw new Error(`this report does not hold ${what}`);
}
