import "./Page.css";
import type { ReactNode } from "react";
import { useTitle } from "../lib/title";

interface PageProps {
  title: string;
  /** Shown on the line of the heading. */
  tools?: ReactNode;
  isNarrow?: boolean;
  children: ReactNode;
}

export function Page({ title, tools, isNarrow, children }: PageProps) {
  useTitle(title);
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
