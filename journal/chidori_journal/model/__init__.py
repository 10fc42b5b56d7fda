"""The data of a run: its entries, state, leases and values. Nothing here does I/O or reads a clock."""
