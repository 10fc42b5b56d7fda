/** Numbers, times and costs for people, worded as `chidorictl` words them. */

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
] as const;

const WHOLE = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });
const CENTS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const DATE_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

export const number = (value: number): string => WHOLE.format(value);
export const compact = (value: number): string => COMPACT.format(value);
export const dateTime = (at: string | number): string => DATE_TIME.format(new Date(at));

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function dollars(amount: number): string {
  if (amount > 0 && amount < 0.0001) return "<$0.0001";
  return amount >= 1 || amount === 0 ? CENTS.format(amount) : `$${amount.toFixed(4)}`;
}

/** An unknown price is never shown as zero. */
export function cost(spend: { cost_usd: number | null; known_cost_usd: number }): string {
  if (spend.cost_usd !== null) return dollars(spend.cost_usd);
  return spend.known_cost_usd ? `${dollars(spend.known_cost_usd)} + unknown` : "unknown";
}

export function duration(ms: number): string {
  for (const [unit, size] of UNITS) {
    if (ms >= 2 * size) return `${Math.round(ms / size)} ${unit}`;
  }
  return ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms)} ms`;
}

export function relative(atMs: number, nowMs: number): string {
  const distance = Math.abs(atMs - nowMs);
  if (distance < 5000) return "now";
  const span = distance >= 120_000 ? duration(distance) : `${Math.round(distance / 1000)} s`;
  return atMs > nowMs ? `in ${span}` : `${span} ago`;
}

export function capitalized(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
