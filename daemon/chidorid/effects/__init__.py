"""The functions that an agent can call. Each module is one effect, or a few that belong together."""
