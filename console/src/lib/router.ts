import { createStore, useStore } from "./store";

/** Where the person is. */
export interface Address {
  path: string;
  query: URLSearchParams;
  /** Identifies the entry of the browser's history. Replacing the address keeps it. */
  entry: string;
  /** How the person came here. `pop` is Back, Forward or loading the page. */
  arrival: "push" | "replace" | "pop";
}

export type QueryValues = Record<string, string | number | readonly string[] | null | undefined>;

/** A report is a single file with no server behind it, so its addresses are kept in the hash. */
export const IS_REPORT = document.documentElement.hasAttribute("data-report");

const current = createStore(read("pop"));
addEventListener("popstate", () => current.set(read("pop")));

export function useAddress(): Address {
  return useStore(current);
}

export function navigate(to: string, { replace = false } = {}): void {
  const href = hrefOf(to);
  if (replace || new URL(href, location.href).href === location.href) {
    history.replaceState(history.state, "", href);
    current.set(read("replace"));
  } else {
    history.pushState(null, "", href);
    current.set(read("push"));
  }
}

/** Change some parameters of the current address. An empty value removes its parameter. */
export function setQuery(changes: QueryValues, options?: { replace?: boolean }): void {
  const { path, query } = current.get();
  navigate(withQuery(path, changes, query), options);
}

export function withQuery(path: string, values: QueryValues, base?: URLSearchParams): string {
  const query = new URLSearchParams(base);
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const each of [value ?? ""].flat()) {
      if (each !== "") query.append(name, String(each));
    }
  }
  return query.size ? `${path}?${query}` : path;
}

export function hrefOf(to: string): string {
  return IS_REPORT ? `#${to}` : to;
}

export function runPath(runId: string): string {
  return `/runs/${encodeURIComponent(runId)}`;
}

/** Split a path into its decoded parts. A part that is badly encoded is left as it is. */
export function segmentsOf(path: string): string[] {
  return path
    .split("/")
    .filter(Boolean)
    .map((segment) => {
      try {
        return decodeURIComponent(segment);
      } catch {
        return segment;
      }
    });
}

function read(arrival: Address["arrival"]): Address {
  if (!history.state?.entry) history.replaceState({ entry: Math.random().toString(36).slice(2) }, "");
  const [path, ...query] = (IS_REPORT ? location.hash.slice(1) : location.pathname + location.search).split("?");
  return { path: path || "/", query: new URLSearchParams(query.join("?")), entry: history.state.entry, arrival };
}
