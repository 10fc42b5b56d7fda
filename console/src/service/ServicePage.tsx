import { NotFound } from "../ui/NotFound";
import { Page } from "../ui/Page";
import { Tabs } from "../ui/Tabs";
import { Agents } from "./Agents";
import { Daemon, Problems } from "./Daemon";
import { Limits } from "./Limits";
import { Queues } from "./Queues";
import { Schedules } from "./Schedules";
import { Spending } from "./Spending";
import { Workers } from "./Workers";

const VIEWS = [
  { name: "spending", title: "Spending", View: Spending },
  { name: "queues", title: "Queues", View: Queues },
  { name: "limits", title: "Limits", View: Limits },
  { name: "schedules", title: "Schedules", View: Schedules },
  { name: "workers", title: "Workers", View: Workers },
  { name: "agents", title: "Agents", View: Agents },
  { name: "daemon", title: "Daemon", View: Daemon },
];

export function ServicePage({ view = "spending" }: { view?: string }) {
  const current = VIEWS.find(({ name }) => name === view);
  if (!current) return <NotFound />;
  const tabs = VIEWS.map(({ name, title }) => ({ to: `/service/${name}`, label: title, isCurrent: name === view }));
  return (
    <Page title="Service" subtitle={current.title}>
      <Problems />
      <Tabs label="Service" tabs={tabs} />
      <current.View />
    </Page>
  );
}
