"""The network APIs of the daemon. Each one decodes a request, calls one operation and encodes the answer."""
