/** The figures of a backtest, worded as `chidorictl backtest` words them. */

import type { Schemas } from "../api/types";

export type Kind = Schemas["MeasureSummary"]["kind"];

// The mean cost of a case is often a small part of a cent, so this keeps three digits however small it is.
const THREE_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

export function amount(value: number, kind: Kind): string {
  const digits = (Math.abs(value) >= 100 ? WHOLE : THREE_DIGITS).format(value);
  return kind === "cost" ? `$${digits}` : kind === "time" ? `${digits} s` : digits;
}

export function signed(value: number, kind: Kind): string {
  return (value > 0 ? "+" : value < 0 ? "−" : "") + amount(Math.abs(value), kind);
}
