"""How changes get from the event loop to the store. Nothing here knows what a run does."""
