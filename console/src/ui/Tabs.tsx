import "./Tabs.css";
import { type ReactNode, useEffect, useRef } from "react";
import { Link } from "./Link";

export interface Tab {
  to: string;
  label: ReactNode;
  isCurrent: boolean;
  count?: number;
}

/** Tabs are links, because every view has an address. */
export function Tabs({ label, tabs }: { label: string; tabs: Tab[] }) {
  const strip = useRef<HTMLElement>(null);
  const currentIndex = tabs.findIndex((tab) => tab.isCurrent);

  // On a phone the tabs may not all fit. Only the strip is scrolled, since `scrollIntoView` would move the page too.
  useEffect(() => {
    const tab = strip.current?.children[currentIndex];
    if (!strip.current || !(tab instanceof HTMLElement)) return;
    strip.current.scrollLeft = tab.offsetLeft - (strip.current.clientWidth - tab.offsetWidth) / 2;
  }, [currentIndex]);

  return (
    <nav ref={strip} className="tabs" aria-label={label}>
      {tabs.map((tab) => (
        <Link key={tab.to} to={tab.to} aria-current={tab.isCurrent ? "page" : undefined}>
          {tab.label}
          {tab.count !== undefined && <span className="tabs-count">{tab.count}</span>}
        </Link>
      ))}
    </nav>
  );
}
