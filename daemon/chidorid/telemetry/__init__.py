"""OpenTelemetry spans and metrics. Spans are built from committed journal entries, so no call waits for them."""
