"""Isolating launched agents. docs/security.md says what each layer stops, and what none does.

`sandbox` builds a chain of commands: `monitor` enforces the limits from outside, bubblewrap (if the host has it) makes
the namespaces, and `confine` applies Landlock and seccomp before it executes the agent. `view` decides which files are
visible, and `syscalls` which system calls are allowed.
"""
