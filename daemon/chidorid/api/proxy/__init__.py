"""The recording proxy, which is a sandboxed process's only way to the network.

It ends TLS with an authority that only the sandbox trusts, and turns each request into an `http` call of the process's
run. So the request is under the run's policy, its secrets are kept out of the journal, and a replay is answered from
the record. Nothing but HTTP gets through, unless the run was started with `--connect`.
"""
