"""Deciding whether a call is allowed, denied or held for approval. docs/policy.md describes the rules."""
