import { queryOptions } from "@tanstack/react-query";
import { createContext, useContext } from "react";
import { ApiError, api, body, sessionProof } from "./client";
import type { Identity, Operation, Schemas } from "./types";

/** Who is signed in. A report has nobody. */
export const IdentityContext = createContext<Identity | null>(null);

export const identityQuery = queryOptions({
  queryKey: ["session"],
  queryFn: () => body(api.GET("/v1/session")),
});

/** Return a function that says whether the person's role allows an operation. */
export function useCan(): (operation: Operation) => boolean {
  const identity = useContext(IdentityContext);
  return (operation) => identity?.operations.includes(operation) ?? false;
}

export function useIsOperator(): boolean {
  return useContext(IdentityContext)?.role === "operator";
}

export async function signIn(credential: Schemas["SignInRequest"]): Promise<void> {
  try {
    sessionProof.set((await body(api.POST("/v1/session", { body: credential }))).proof);
  } catch (error) {
    // The daemon's own advice is for the command line.
    const isUnknownToken = credential.token && error instanceof ApiError && error.reason === "unauthenticated";
    throw isUnknownToken ? new Error("This token is unknown or revoked. Ask an operator for a new one.") : error;
  }
}

export async function signOut(): Promise<void> {
  await api.DELETE("/v1/session");
  sessionProof.set(null);
}
