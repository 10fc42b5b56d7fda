"""Confining launched agents. docs/security.md says what each layer stops, and what none does."""
