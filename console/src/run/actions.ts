import { type ComponentType, createContext } from "react";
import type { CallDetail, Overview } from "./data/types";

/** What a person can do to a run. The console supplies these, and a report has none. */
export interface Actions {
  OnRun: ComponentType<{ run: Overview }>;
  OnWaits: ComponentType<{ run: Overview }>;
  OnCall: ComponentType<{ run: Overview; detail: CallDetail }>;
}

export const ActionsContext = createContext<Actions | null>(null);
