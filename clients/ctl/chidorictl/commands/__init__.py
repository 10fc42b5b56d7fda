"""The commands. Each is a function, whose docstring is its help and whose return value is its exit code.

A module lists its commands in `COMMANDS`, or has an `app` for a group of subcommands. `main` registers them.
"""
