"""Takes the files of a run out of the daemon: as a patch, into a real folder, or as commits.

Names and contents come from an agent, so nothing here trusts them.
"""
