"""The gateway: the model providers' own HTTP APIs, served on loopback.

An agent that uses a provider's library is pointed here, with its run's lease token as the API key. Each request then
becomes a recorded call of that run, so the agent is durable without any change to its code.
"""
