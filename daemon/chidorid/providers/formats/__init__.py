"""The wire formats: each translates a `Request` into one provider API, and its answer into a `Reply`."""
