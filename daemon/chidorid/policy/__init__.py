"""What a run may do. docs/policy.md describes the rules."""
