import type { Schemas } from "../../api/types";

export type Call = Schemas["BriefCall"];
export type CallDetail = Schemas["CallDetail"];
export type Child = Schemas["Child"];
export type ChildRun = Schemas["ChildRun"];
export type Comparison = Schemas["Comparison"];
export type Conversation = Schemas["Conversation"];
export type Crash = Schemas["Crash"];
export type FileDiff = Schemas["FileDiff"];
export type LiveRun = Schemas["LiveRun"];
export type Match = Schemas["Match"];
export type Message = Schemas["Message"];
export type Overview = Schemas["Overview"] & { input: string; output: string };
export type Pair = Schemas["Pair"];
export type Part = Schemas["Part"];
export type SourceChain = Schemas["SourceChain"];
export type Turn = Schemas["Turn"];

export type RunEvent =
  | { type: "call"; call: Call }
  | { type: "status"; run: LiveRun }
  | Schemas["PieceEvent"]
  | Schemas["ResetEvent"]
  | Schemas["EndEvent"];

export function isFinished(run: { status: string }): boolean {
  return ["completed", "failed", "cancelled"].includes(run.status);
}

export function hasEnded(call: Call): boolean {
  return ["completed", "failed", "cancelled"].includes(call.state);
}
