"""OTLP spans and metrics. Spans are made from the journal, after the fact, so that nothing waits for them."""
