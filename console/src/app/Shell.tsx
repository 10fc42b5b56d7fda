import "./Shell.css";
import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef } from "react";
import { api, body } from "../api/client";
import { POLL_MS } from "../api/queryClient";
import { signOut, useCan } from "../api/session";
import type { Identity } from "../api/types";
import { compact } from "../lib/format";
import { navigate, segmentsOf, useAddress } from "../lib/router";
import { useShortcut } from "../lib/shortcuts";
import { Brand } from "../ui/Brand";
import { IconButton } from "../ui/Button";
import { ErrorBoundary } from "../ui/ErrorBoundary";
import { Icon, type IconName } from "../ui/Icon";
import { Link } from "../ui/Link";
import { ShortcutHelp } from "../ui/ShortcutHelp";
import { ThemeButton } from "../ui/ThemeButton";
import { toast } from "../ui/Toasts";
import { GoToRun } from "./GoToRun";

/** What surrounds every page. */
export function Shell({ identity, children }: { identity: Identity; children: ReactNode }) {
  const { path } = useAddress();
  const can = useCan();
  const main = useRef<HTMLElement>(null);

  // A link that led to this page may be gone with the last one, and the focus with it.
  useEffect(() => {
    if (path && document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [path]);

  return (
    <div className="shell">
      <header className="top-bar">
        <button type="button" className="skip button" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <Link to="/runs" className="top-bar-home">
          <Brand />
        </Link>
        <nav className="sections" aria-label="Sections">
          <Section name="runs" title="Runs" icon="list" />
          {can("get_inbox") && (
            <Section name="inbox" title="Inbox" icon="inbox">
              <InboxCount />
            </Section>
          )}
          {can("list_backtests") && <Section name="backtests" title="Backtests" icon="compare" />}
          <Section name="service" title="Service" icon="server" />
        </nav>
        <GoToRun />
        <ShortcutHelp />
        <ThemeButton />
        <p className="identity">
          <span className="truncate">{identity.name ?? "Local"}</span>
          <span className="muted">{identity.role}</span>
        </p>
        <IconButton
          icon="signOut"
          label="Sign out"
          onClick={() => signOut().catch((error: Error) => toast(error.message, "bad"))}
        />
      </header>
      <main ref={main} tabIndex={-1}>
        <ErrorBoundary resetKey={path}>{children}</ErrorBoundary>
      </main>
    </div>
  );
}

interface SectionProps {
  name: string;
  title: string;
  icon: IconName;
  children?: ReactNode;
}

function Section({ name, title, icon, children }: SectionProps) {
  const [current = "runs"] = segmentsOf(useAddress().path);
  useShortcut(`g ${name[0]}`, `Go to ${title}`, () => navigate(`/${name}`));
  return (
    <Link to={`/${name}`} aria-current={current === name ? "page" : undefined}>
      <Icon name={icon} />
      {title}
      {children}
    </Link>
  );
}

function InboxCount() {
  const { data } = useQuery({
    queryKey: ["run-counts"],
    queryFn: ({ signal }) => body(api.GET("/v1/run-counts", { signal })),
    refetchInterval: POLL_MS,
  });
  return data?.in_inbox ? <span className="sections-count">{compact(data.in_inbox)}</span> : null;
}
