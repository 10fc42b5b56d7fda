import { dateTime, relative } from "../lib/format";
import { createStore, useStore } from "../lib/store";

const ticks = createStore(0);
setInterval(() => ticks.set(ticks.get() + 1), 5000);

/** A time such as "3 min ago", which keeps itself current. Its tooltip has the date. */
export function Time({ at }: { at: string }) {
  useStore(ticks);
  return (
    <time dateTime={at} title={dateTime(at)}>
      {relative(Date.parse(at), Date.now())}
    </time>
  );
}
