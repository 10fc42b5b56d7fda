"""Work that the daemon gives to a child process, because it could block the event loop or use up the memory."""
