"""How runs are shown to people and to programs. The command line and the HTTP API share these, so that they agree."""
