"""Runs the daemon as `python -m chidorid`."""

from chidorid.main import main

main()
