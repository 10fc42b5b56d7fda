"""The rules of replay: which record a call takes, and when. Nothing here does I/O or reads a clock."""
