"""Commands that show stored runs, or move them to and from files. None of them runs an agent."""
