import "./Figures.css";
import type { ReactNode } from "react";

/** A row of headline values, by their titles. */
export function Figures({ figures }: { figures: Record<string, ReactNode> }) {
  return (
    <dl className="figures">
      {Object.entries(figures).map(([title, value]) => (
        <div key={title} className="card">
          <dt className="muted small">{title}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
