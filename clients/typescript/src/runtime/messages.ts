/** The messages of a session's stream, in the shapes in which the SDK builds and reads them. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import type * as pb from "../gen/chidori_proto/v1/host_call_pb.js";

/** Any message from an agent to the daemon. */
export type Outgoing = NonNullable<MessageInitShape<typeof pb.AgentMessageSchema>["body"]>;

/** A request that the daemon perform or record an effect. The session adds its number and its parent. */
export type Call = Partial<Omit<pb.Call, "$typeName">> & {
  function: string;
  /** This is not sent. It says which errors of a step or tool `retry` covers, if that is not all of them. */
  isRetried?: (error: unknown) => boolean;
  /** This is not sent. It says that the caller reads the result as it streams. */
  needsDeltas?: boolean;
};

/** The agent's output, or its failure. */
export type Finish = Partial<Omit<pb.Finish, "$typeName">>;

/** A piece of a streamed result. Each effect has its own kinds. */
export type RawDelta = { kind: string; text: string };
