"""Looking after a whole store: checking it, pruning it and shipping its changes."""
