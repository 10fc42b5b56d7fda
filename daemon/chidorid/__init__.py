"""The daemon. Its interface is the gRPC protocol and the `chidorid` command: no name here is public."""

import os
import sys

__all__: list[str] = []

# chidori-client may be installed too, and be of another release. The copy of its packages that came with this one wins.
if os.path.isdir(_bundled := os.path.join(os.path.dirname(os.path.dirname(__file__)), "chidorid_bundled")):
    sys.path.insert(0, _bundled)
