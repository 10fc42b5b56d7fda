"""Scripts that run in an agent's own interpreter.

Python puts a script's folder on the import path, so any other module here could hide one of the agent's.
"""
