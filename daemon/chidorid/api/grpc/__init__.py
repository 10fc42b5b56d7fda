"""The gRPC services. They translate; the rules are in `runs` and in the journal."""
