"""Runs that come from other runs: branches, sub-agents, actors and forks, with the effects that start them."""
