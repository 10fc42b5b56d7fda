"""When a gateway request counts as the same as a recorded one, and what the model is then shown.

These modules know nothing of runs or of the store. `sessions/turns/` applies them to a session.
"""
