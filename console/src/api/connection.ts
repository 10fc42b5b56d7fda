/** Whether the daemon can be reached. While it cannot, queries wait, and they all refresh once it is back. */

import { onlineManager } from "@tanstack/react-query";
import { useSyncExternalStore } from "react";

const PROBE_MS = 1000;

// The browser's own idea of being offline says nothing about a daemon on the same machine.
onlineManager.setEventListener(() => undefined);

export function useIsConnected(): boolean {
  return useSyncExternalStore(
    (listener) => onlineManager.subscribe(listener),
    () => onlineManager.isOnline(),
  );
}

export function reportUnreachable(): void {
  if (!onlineManager.isOnline()) return;
  onlineManager.setOnline(false);
  setTimeout(probe, PROBE_MS);
}

/** The daemon's errors are all JSON, so any other error of a gateway comes from a proxy that cannot reach it. */
export function isFromProxy(response: Response): boolean {
  return response.status >= 502 && !response.headers.get("Content-Type")?.startsWith("application/json");
}

async function probe(): Promise<void> {
  const response = await fetch("/healthz", { signal: AbortSignal.timeout(5 * PROBE_MS) }).catch(() => null);
  if (response && !isFromProxy(response)) onlineManager.setOnline(true);
  else setTimeout(probe, PROBE_MS);
}
