"""The commands. Each is a function, whose docstring is its help and whose return value is its exit code.

A module lists its commands in `COMMANDS`, or has an `app` for a group of subcommands. Each also needs a line in
`catalog`. Every argument, and every flag that takes a value, has a metavar, which tells `completing` what to offer.
"""
