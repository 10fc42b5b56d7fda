import { useLayoutEffect, useRef } from "react";
import { useAddress } from "./router";

const positions = new Map<string, number>();
const TAKING_OVER = ["wheel", "touchstart", "keydown", "pointerdown"];

/** Start a new page at its top, and put the window back where it was after Back or Forward. */
export function useScrollRestoration(): void {
  const { path, entry, arrival } = useAddress();
  const previousPath = useRef(path);

  useLayoutEffect(() => {
    history.scrollRestoration = "manual";
    const listening = new AbortController();
    if (arrival === "pop") scrollOnceThereIsRoom(positions.get(entry) ?? 0, listening.signal);
    else if (arrival === "push" && path !== previousPath.current) scrollTo(0, 0);
    previousPath.current = path;

    const remember = () => positions.set(entry, scrollY);
    remember();
    addEventListener("scroll", remember, { passive: true, signal: listening.signal });
    return () => listening.abort();
  }, [path, entry, arrival]);
}

/** The page may still be loading, so this tries again as it grows, until the person does something themselves. */
function scrollOnceThereIsRoom(top: number, signal: AbortSignal): void {
  const growth = new ResizeObserver(attempt);
  const stop = () => growth.disconnect();
  function attempt() {
    scrollTo(0, top);
    if (scrollY >= top - 1) stop();
  }
  growth.observe(document.body);
  attempt();
  signal.addEventListener("abort", stop);
  for (const name of TAKING_OVER) addEventListener(name, stop, { passive: true, signal });
}
