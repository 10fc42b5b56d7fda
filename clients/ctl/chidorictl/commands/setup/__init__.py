"""Commands that set up a project or a shell. They need no daemon."""
