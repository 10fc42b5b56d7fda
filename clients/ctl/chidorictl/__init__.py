"""The `chidorictl` command. Its interface is the command line: no Python name here is public.

`main` puts the `commands` together. A command parses its `arguments`, asks the daemon through `remote`, and prints the
answer with `views`. Of the SDK it uses only `chidori_client.errors` and `chidori_client.tooling`.
"""

__all__: list[str] = []
