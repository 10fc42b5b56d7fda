/** The page that `chidorictl report` and `backtest --report` write. It shows the data in itself, with no actions. */

import "./styles/tokens.css";
import "./styles/base.css";
import "./app/Shell.css";
import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { Results } from "./backtests/Results";
import { runPath, segmentsOf, useAddress } from "./lib/router";
import { useScrollRestoration } from "./lib/scroll";
import { applyTheme } from "./lib/theme";
import { ComparePage } from "./run/compare/ComparePage";
import { embedded, type Subject } from "./run/data/embedded";
import { RunDataContext, useRunData } from "./run/data/runData";
import { RunPage } from "./run/RunPage";
import { Brand } from "./ui/Brand";
import { ErrorBoundary } from "./ui/ErrorBoundary";
import { Link } from "./ui/Link";
import { ShortcutHelp } from "./ui/ShortcutHelp";
import { ThemeButton } from "./ui/ThemeButton";
import { Toasts } from "./ui/Toasts";

function Report({ subject: { run_id: runId, backtest } }: { subject: Subject }) {
  const data = useRunData();
  const { path } = useAddress();
  const [section, shownId = runId] = segmentsOf(path);
  useScrollRestoration();
  return (
    <>
      <header className="top-bar">
        <Link to={backtest ? "/" : runPath(runId)} className="top-bar-home">
          <Brand />
        </Link>
        <span className="report-name muted truncate">Report of {backtest?.backtest.id ?? runId}</span>
        <ShortcutHelp />
        <ThemeButton />
      </header>
      <main>
        <ErrorBoundary resetKey={path}>
          {section === "compare" ? (
            <ComparePage />
          ) : backtest && !shownId ? (
            <Results results={backtest} hasRun={data.has} />
          ) : (
            <RunPage key={shownId} runId={shownId} />
          )}
        </ErrorBoundary>
      </main>
      <Toasts />
    </>
  );
}

applyTheme();

document.addEventListener("DOMContentLoaded", () => {
  const [subject, data] = embedded(document.getElementById("contents")?.textContent ?? "");
  // The data is in the page, so it never goes stale, and it does not matter whether there is a network.
  const client = new QueryClient({
    defaultOptions: { queries: { staleTime: "static", retry: false, networkMode: "always" } },
  });
  createRoot(document.getElementById("root") as HTMLElement).render(
    <QueryClientProvider client={client}>
      <RunDataContext value={data}>
        <Report subject={subject} />
      </RunDataContext>
    </QueryClientProvider>,
  );
});
