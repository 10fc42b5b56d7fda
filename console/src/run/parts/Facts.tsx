import "./Facts.css";
import type { ReactNode } from "react";
import type { Schemas } from "../../api/types";
import { compact, number } from "../../lib/format";

type Usage = Schemas["TokenUsage"];
export type Fact = [name: string, value: ReactNode];

/** Names with their values. One without a value is left out. `figures` sets them in a line, large. */
export function Facts({ facts, layout = "list" }: { facts: Fact[]; layout?: "list" | "figures" }) {
  return (
    <dl className="facts" data-layout={layout}>
      {facts
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

/** A titled part of a pane. */
export function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <div className="section">
      <h3>{title}</h3>
      {children}
    </div>
  );
}

export function totalTokens(usage: Usage): number {
  return usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_creation_tokens;
}

export function tokensInBrief(usage: Usage): string {
  return `${compact(totalTokens(usage) - usage.output_tokens)} in, ${compact(usage.output_tokens)} out`;
}

export function tokensInFull(usage: Usage): string {
  return [
    `${number(usage.input_tokens)} in`,
    `${number(usage.output_tokens)} out`,
    usage.cache_read_tokens && `${number(usage.cache_read_tokens)} cache read`,
    usage.cache_creation_tokens && `${number(usage.cache_creation_tokens)} cache write`,
  ]
    .filter(Boolean)
    .join(", ");
}
