"""How the daemon starts an agent, for each language that it knows.

Each language is a module that follows the `Language` protocol in `base`. The daemon's runners choose one by the ending
of the agent's file.
"""
