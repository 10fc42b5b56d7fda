import "./Meter.css";
import { number } from "../lib/format";

/** How much of a limit is in use. */
export function Meter({ used, limit }: { used: number; limit: number | null }) {
  if (!limit) return number(used);
  return (
    <span className="meter" data-tone={used >= limit ? "warn" : "accent"}>
      <span>
        {number(used)} <span className="muted">of {number(limit)}</span>
      </span>
      <span className="meter-track">
        <span style={{ width: `${Math.min(100, (100 * used) / limit)}%` }} />
      </span>
    </span>
  );
}
