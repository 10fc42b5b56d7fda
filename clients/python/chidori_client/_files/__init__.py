"""Reads and writes the user's files: an agent's source, the folder that fills a workspace, and fixtures."""
