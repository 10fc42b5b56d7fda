"""The arguments and flags that several commands share, and their parsing."""
