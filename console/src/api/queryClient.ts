import { MutationCache, QueryClient } from "@tanstack/react-query";
import { ApiError, sessionProof } from "./client";

/** How often a live view asks again. A tab that is hidden does not ask. */
export const POLL_MS = 2000;
export const SLOW_POLL_MS = 5000;

export const queryClient: QueryClient = new QueryClient({
  defaultOptions: {
    queries: {
      retry: (_failures, error) => error instanceof ApiError && ["unreachable", "rate_limited"].includes(error.reason),
      retryDelay: 1000,
    },
    // An action is never saved up to be sent later, when the person may no longer mean it.
    mutations: { networkMode: "always" },
  },
  // An action can change any list, and one that was refused suggests that the screen is out of date.
  mutationCache: new MutationCache({ onSettled: () => void queryClient.invalidateQueries() }),
});

// Nothing that one person loaded is left for the next.
sessionProof.subscribe(() => queryClient.removeQueries());
