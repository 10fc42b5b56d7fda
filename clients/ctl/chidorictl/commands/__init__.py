"""One function for each command. Its docstring is its help."""
