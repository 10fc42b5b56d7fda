"""What comes from an agent and what goes to it: checking, large values, prefetching, and the words of a divergence."""
