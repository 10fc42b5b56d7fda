"""The life of a run: its journal, its lease, its agent and the calls in between."""
