import { createKeptStore, useStore } from "./store";

export type Theme = "system" | "light" | "dark";

const chosen = createKeptStore("chidorid.theme");

/** Show the chosen theme, now and whenever the choice changes. */
export function applyTheme(): void {
  const apply = () => {
    document.documentElement.dataset.theme = themeOf(chosen.get());
  };
  apply();
  chosen.subscribe(apply);
}

export function useTheme(): [Theme, (theme: Theme) => void] {
  return [themeOf(useStore(chosen)), chosen.set];
}

function themeOf(kept: string | null): Theme {
  return kept === "light" || kept === "dark" ? kept : "system";
}
