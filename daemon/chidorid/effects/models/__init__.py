"""The effects that ask a model provider, and the rules of a tool loop."""
