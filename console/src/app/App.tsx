import { useQuery } from "@tanstack/react-query";
import { sessionProof } from "../api/client";
import { IdentityContext, identityQuery } from "../api/session";
import { useAddress } from "../lib/router";
import { useScrollRestoration } from "../lib/scroll";
import { useStore } from "../lib/store";
import { Failed } from "../ui/States";
import { Toasts } from "../ui/Toasts";
import { Reconnecting } from "./Reconnecting";
import { Routes } from "./Routes";
import { Shell } from "./Shell";
import { SignInPage } from "./SignInPage";

/** While nobody is signed in, every address shows the sign-in page, and so is still there afterwards. */
export function App() {
  const proof = useStore(sessionProof);
  const { path } = useAddress();
  useScrollRestoration();
  return (
    <>
      {proof && path !== "/sign-in" ? <SignedIn key={proof} /> : <SignInPage />}
      <Reconnecting />
      <Toasts />
    </>
  );
}

function SignedIn() {
  const { data: identity, error, refetch } = useQuery(identityQuery);
  if (!identity) return error && <Failed error={error} onRetry={refetch} />;
  return (
    <IdentityContext value={identity}>
      <Shell identity={identity}>
        <Routes />
      </Shell>
    </IdentityContext>
  );
}
