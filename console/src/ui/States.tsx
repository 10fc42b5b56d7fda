import "./States.css";
import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { capitalized } from "../lib/format";
import type { Tone } from "./Badge";
import { Button } from "./Button";
import { Icon, type IconName } from "./Icon";
import { Visible } from "./Visible";

export function Empty({ icon, title, children }: { icon: IconName; title: string; children?: ReactNode }) {
  return (
    <div className="empty card">
      <span className="empty-icon">
        <Icon name={icon} size={22} />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading() {
  return (
    <div className="loading" role="status" aria-label="Loading">
      <span />
      <span />
      <span />
    </div>
  );
}

export function Notice({ tone = "warn", children }: { tone?: Tone; children: ReactNode }) {
  return (
    <div className="notice" data-tone={tone} role={tone === "bad" ? "alert" : undefined}>
      <Icon name={tone === "good" ? "check" : "alert"} />
      <div>{children}</div>
    </div>
  );
}

/** The daemon's messages put commands in backticks, and may quote a run's text. */
function Message({ error }: { error: Error }) {
  return capitalized(error.message)
    .split(/`([^`]+)`/)
    .map((part, index) => {
      const Part = index % 2 ? "code" : "span";
      return (
        // biome-ignore lint/suspicious/noArrayIndexKey: The parts of a text have no identity but their order.
        <Part key={index}>
          <Visible text={part} />
        </Part>
      );
    });
}

export function ErrorNotice({ error }: { error: Error | null }) {
  return (
    error && (
      <Notice tone="bad">
        <Message error={error} />
      </Notice>
    )
  );
}

export function Failed({ error, onRetry }: { error: Error; onRetry(): void }) {
  return (
    <Empty icon="alert" title="This could not be shown">
      <p role="alert">
        <Message error={error} />
      </p>
      <Button icon="retry" onClick={onRetry}>
        Try again
      </Button>
    </Empty>
  );
}

/** Show a query's data once there is some. If a refresh fails, the old data stays, under the error. */
export function Loaded<T>({ query, children }: { query: UseQueryResult<T>; children(data: T): ReactNode }) {
  if (query.data === undefined)
    return query.error ? <Failed error={query.error} onRetry={query.refetch} /> : <Loading />;
  return (
    <>
      <ErrorNotice error={query.error} />
      {children(query.data)}
    </>
  );
}
