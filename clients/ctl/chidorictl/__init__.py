"""The `chidorictl` command. Its interface is the command line: no Python name here is public.

`catalog` lists the `commands`, and `dispatch` loads and runs one. A command parses its `arguments`, asks the daemon
through `remote`, and prints the answer with `views`. Of the SDK it uses only `chidori_client.errors` and
`chidori_client.tooling`.
"""

import os
import sys

__all__: list[str] = []

# chidori-client may be installed too, and be of another release. The copy of its packages that came with this one wins.
if os.path.isdir(_bundled := os.path.join(os.path.dirname(os.path.dirname(__file__)), "chidorid_bundled")):
    sys.path.insert(0, _bundled)
