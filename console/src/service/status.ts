import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import { SLOW_POLL_MS } from "../api/queryClient";

export function useStatus() {
  return useQuery({
    queryKey: ["status"],
    queryFn: ({ signal }) => body(api.GET("/v1/status", { signal })),
    refetchInterval: SLOW_POLL_MS,
  });
}
