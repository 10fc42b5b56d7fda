/** Detects a step or tool that changes its arguments. Replay skips the function, so it would lose the change. */

import { encode } from "../codec/values.js";
import { InvalidValue } from "../errors.js";

/** Runs `work`. If that has changed any of `args`, this throws `InvalidValue` in place of its result or error. */
export async function withoutMutation(name: string, args: readonly unknown[], work: () => unknown): Promise<unknown> {
  const before = args.map(contentsOf);
  let cause: unknown;
  const requireUnchanged = () => {
    const index = args.findIndex((each, at) => !contentsOf(each).equals(before[at] as Buffer));
    if (index < 0) return;
    throw new InvalidValue(
      `${name} changed its argument ${index + 1}, and replay would lose the change; have it change a copy and ` +
        "return that, and make the change outside. If other code changed it meanwhile, pass a copy",
      cause === undefined ? undefined : { cause },
    );
  };
  try {
    return await work();
  } catch (error) {
    cause = error;
    throw error;
  } finally {
    requireUnchanged();
  }
}

const NOTHING = Buffer.alloc(0);

/**
 * Returns a snapshot of a value to compare. Every argument could be encoded when the call was made, so one that no
 * longer can has changed, and its empty snapshot shows that.
 */
function contentsOf(value: unknown): Buffer {
  try {
    return typeof value === "object" ? encode(value, "") : NOTHING;
  } catch {
    return NOTHING;
  }
}
