"""Where journals are kept: the `Store` interface, its implementations and the one writer."""
