"""Makes `python -m chidorictl` the same as the `chidorictl` command."""

from chidorictl.main import main

main()
