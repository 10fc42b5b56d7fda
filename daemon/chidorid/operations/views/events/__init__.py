"""A run as one ordered stream of events, which a reader can leave after any event and rejoin exactly there."""
