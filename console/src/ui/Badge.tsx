import "./Badge.css";
import type { ReactNode } from "react";
import { capitalized } from "../lib/format";
import { Icon, type IconName } from "./Icon";
import { Visible } from "./Visible";

export type Tone = "neutral" | "accent" | "good" | "warn" | "bad" | "violet";

const STATUS_TONES: Record<string, Tone> = {
  running: "accent",
  sleeping: "violet",
  paused: "warn",
  interrupted: "warn",
  diverged: "bad",
  completed: "good",
  failed: "bad",
};

export function Badge({ tone = "neutral", icon, children }: { tone?: Tone; icon?: IconName; children: ReactNode }) {
  return (
    <span className="badge" data-tone={tone}>
      {icon && <Icon name={icon} size={13} />}
      {children}
    </span>
  );
}

export function StatusBadge({ status }: { status: string }) {
  return (
    <Badge tone={STATUS_TONES[status]}>
      <span className="badge-dot" data-live={status === "running" || undefined} />
      {capitalized(status)}
    </Badge>
  );
}

export function Labels({ labels }: { labels: Record<string, string> }) {
  return Object.entries(labels)
    .sort()
    .map(([key, value]) => (
      <span key={key} className="label" title={`${key}=${value}`}>
        <Visible text={`${key}=${value}`} />
      </span>
    ));
}
