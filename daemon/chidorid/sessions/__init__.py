"""Sessions: one agent's pass over one run.

`core` joins an agent's messages to the replay cursor. A `live` session holds the run's lease, and records new calls.
A `verifying` session only compares calls with the journal. A `gateway` session feeds HTTP requests into either.
"""
