"""Starting an agent's process: finding its code, choosing its command, sandboxing it and keeping its output."""
