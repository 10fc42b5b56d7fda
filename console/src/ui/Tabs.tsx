import "./Tabs.css";
import type { ReactNode } from "react";
import { Link } from "./Link";

export interface Tab {
  to: string;
  label: ReactNode;
  isCurrent: boolean;
  count?: number;
}

/** Tabs are links, because every view has an address. */
export function Tabs({ label, tabs }: { label: string; tabs: Tab[] }) {
  return (
    <nav className="tabs" aria-label={label}>
      {tabs.map((tab) => (
        <Link key={tab.to} to={tab.to} aria-current={tab.isCurrent ? "page" : undefined}>
          {tab.label}
          {tab.count !== undefined && <span className="tabs-count">{tab.count}</span>}
        </Link>
      ))}
    </nav>
  );
}
