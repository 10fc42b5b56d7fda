"""The effects that start other runs or talk to them. Each gets what it needs for that in its constructor."""
