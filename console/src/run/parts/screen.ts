import { type RefObject, useEffect, useState, useSyncExternalStore } from "react";

const narrow = matchMedia("(max-width: 900px)");
const NEAR_END_PX = 120;

/** Whether there is no room for two panes side by side. */
export function useIsNarrow(): boolean {
  return useSyncExternalStore(subscribeToWidth, () => narrow.matches);
}

function subscribeToWidth(listener: () => void) {
  narrow.addEventListener("change", listener);
  return () => narrow.removeEventListener("change", listener);
}

/** The time, which moves on each second while `isTicking`. */
export function useNow(isTicking: boolean): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    if (!isTicking) return;
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, [isTicking]);
  return now;
}

/** While an element grows, keep its end in view, if the person has scrolled there. */
export function useFollowEnd(element: RefObject<HTMLElement | null>, isLive: boolean): void {
  useEffect(() => {
    if (!isLive || !element.current) return;
    const page = document.documentElement;
    let height = page.scrollHeight;
    const observer = new ResizeObserver(() => {
      if (scrollY > 0 && scrollY + innerHeight >= height - NEAR_END_PX) scrollTo(0, page.scrollHeight);
      height = page.scrollHeight;
    });
    observer.observe(element.current);
    return () => observer.disconnect();
  }, [element, isLive]);
}
