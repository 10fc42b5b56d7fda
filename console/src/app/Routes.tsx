import { BacktestPage, BacktestsPage } from "../backtests/BacktestPages";
import { InboxPage } from "../inbox/InboxPage";
import { segmentsOf, useAddress } from "../lib/router";
import { RunsPage } from "../runs/RunsPage";
import { ServicePage } from "../service/ServicePage";
import { NotFound } from "../ui/NotFound";
import { RunRoutes } from "./RunRoutes";

export function Routes() {
  const [section = "runs", part] = segmentsOf(useAddress().path);
  if (section === "runs" && !part) return <RunsPage />;
  if (section === "runs") return <RunRoutes runId={part} />;
  if (section === "compare" && !part) return <RunRoutes />;
  if (section === "inbox" && !part) return <InboxPage />;
  if (section === "backtests") return part ? <BacktestPage key={part} id={part} /> : <BacktestsPage />;
  if (section === "service") return <ServicePage view={part} />;
  return <NotFound />;
}
