import "./SignInPage.css";
import { useMutation } from "@tanstack/react-query";
import { type SubmitEvent, useEffect, useState } from "react";
import { signIn } from "../api/session";
import { navigate, useAddress } from "../lib/router";
import { useTitle } from "../lib/title";
import { Brand } from "../ui/Brand";
import { Button } from "../ui/Button";
import { TextField } from "../ui/Field";
import { ErrorNotice } from "../ui/States";

export function SignInPage() {
  const address = useAddress();
  const [token, setToken] = useState("");
  const { mutate, error, isPending } = useMutation({
    mutationFn: signIn,
    gcTime: 0,
    onSuccess() {
      if (address.path === "/sign-in") navigate("/runs", { replace: true });
    },
  });
  useTitle("Sign in");

  useEffect(() => {
    const code = new URLSearchParams(location.hash.slice(1)).get("code");
    if (!code) return;
    navigate(address.path, { replace: true }); // This takes the code out of the address and the history.
    mutate({ code });
  }, [address, mutate]);

  function submit(event: SubmitEvent) {
    event.preventDefault();
    mutate({ token });
  }

  return (
    <main className="sign-in">
      <Brand />
      <form className="card stack" onSubmit={submit}>
        <h1>Sign in</h1>
        <p className="muted">
          Run <code>chidorictl ui</code> for a link that signs you in, or paste a token.
        </p>
        <TextField label="Token" type="password" required value={token} onChange={setToken} />
        <ErrorNotice error={error} />
        <Button type="submit" variant="primary" disabled={isPending}>
          Sign in
        </Button>
      </form>
      <p className="muted small">
        An operator makes tokens with <code>chidorictl token create</code>.
      </p>
    </main>
  );
}
