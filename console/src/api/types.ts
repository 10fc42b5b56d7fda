import type { components, operations } from "./schema";

export type Schemas = components["schemas"];
export type Operation = keyof operations;

export type Identity = Schemas["Identity"];
export type InboxItem = Schemas["InboxItem"];
export type ListedRun = Schemas["ListedRun"];
export type Run = Schemas["Run"];
export type Wait = Schemas["Wait"];
