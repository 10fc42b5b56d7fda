"""Builds the HTML page of `chidorictl report`: the console's view of a run, with all its data in the same file."""
