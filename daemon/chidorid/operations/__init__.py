"""What a caller can ask of the daemon, whichever API the request arrives through."""
