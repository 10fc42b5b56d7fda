/** What an agent sends, and what is kept of a call until its outcome is handed over. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { Deferred } from "../deferred.js";
import type * as pb from "../gen/chidori_proto/v1/host_call_pb.js";
import type { Scope } from "./scope.js";

export type Outgoing = NonNullable<MessageInitShape<typeof pb.AgentMessageSchema>["body"]>;
export type Call = Partial<Omit<pb.Call, "$typeName">> & { function: string };
export type Finish = Partial<Omit<pb.Finish, "$typeName">>;
export type Body = () => Promise<Uint8Array>;
export type RawDelta = { kind: string; text: string };

export class OpenCall {
  readonly outcome = new Deferred<pb.Outcome>();
  /** The completion and the cancel, kept until the outcome shows that they arrived. */
  readonly sequels: Outgoing[] = [];
  body?: Body;
  inner?: Scope;
  running?: Promise<void>;
  onDelta?: (delta: RawDelta) => void;
  hasDeltas = false;
  cancelled = false;
  answered = false;

  constructor(
    readonly scope: Scope,
    readonly message: Call & { number: bigint },
  ) {
    this.outcome.promise.catch(() => {}); // Nobody may be waiting when the run stops.
  }

  get isTool(): boolean {
    return this.message.function === "tool";
  }
}
