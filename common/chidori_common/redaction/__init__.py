"""What the daemon and its clients agree on about secrets: which values are secret, and how one is replaced."""
