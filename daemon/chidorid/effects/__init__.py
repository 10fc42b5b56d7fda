"""What agents can ask for. Each effect is one module, listed in `registry`."""
