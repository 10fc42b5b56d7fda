import "./Page.css";
import type { ReactNode } from "react";
import { useTitle } from "../lib/title";

interface PageProps {
  title: string;
  /** Tells the parts of a page apart in the browser's tabs and history. */
  subtitle?: string;
  /** Shown on the line of the heading. */
  tools?: ReactNode;
  isNarrow?: boolean;
  children: ReactNode;
}

export function Page({ title, subtitle, tools, isNarrow, children }: PageProps) {
  useTitle(subtitle ? `${subtitle} · ${title}` : title);
  return (
    <div className="page stack" data-narrow={isNarrow}>
      <div className="page-heading row">
        <h1>{title}</h1>
        {tools}
      </div>
      {children}
    </div>
  );
}
