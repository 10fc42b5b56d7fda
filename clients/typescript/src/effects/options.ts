/** The options that many calls share, and the checks of them. */

import { InvalidCall } from "../errors.js";

/** The option that nearly every call takes. */
export interface Keyed {
  /** Tells otherwise identical calls apart on replay. Set it where such calls may be made in a different order. */
  key?: string;
}

/** Converts a duration from the SDK's milliseconds to the protocol's seconds. */
export function seconds(ms: number | undefined): number | undefined {
  if (ms === undefined) return undefined;
  if (!Number.isFinite(ms)) throw new InvalidCall(`${ms} is not a number of milliseconds`);
  return ms / 1000;
}

/**
 * Throws if any option is left over after the known ones were taken out. Plain JavaScript has no compiler to catch a
 * misspelt option, and a call with `timeout` in place of `timeoutMs` would wait for ever.
 */
export function refuseUnknown(others: object): void {
  const [name] = Object.keys(others);
  if (name === undefined) return;
  const hint = /^(timeout|backoff|maxBackoff|drain)$/.test(name) ? `; use ${name}Ms` : "";
  throw new InvalidCall(`there is no option ${name}${hint}`);
}
