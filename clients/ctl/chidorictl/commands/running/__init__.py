"""Commands that start, steer, fork and replay runs."""
