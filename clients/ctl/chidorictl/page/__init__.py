"""Builds the HTML page of `chidorictl report`. Python gathers the facts, and the scripts in `assets` lay them out."""
