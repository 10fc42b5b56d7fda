"""Ports for servers that must be told their port before they start."""

import random
import socket
from contextlib import suppress
from pathlib import Path

_claims = []


def free_port():
    """Return a port on loopback that stays free until the test's server takes it.

    The kernel may give a port of its own range to any process meanwhile, so this one lies below that range. A claim,
    which lasts as long as this process, keeps the tests' other workers from choosing it too.
    """
    lowest_of_the_kernel = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    ports = range(10_000, max(lowest_of_the_kernel, 20_000))
    for port in random.SystemRandom().sample(ports, 100):
        claim = socket.socket(socket.AF_UNIX)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            claim.bind(f"\0chidorid-test-port-{port}")
            _claims.append(claim)
            return port
        claim.close()
    raise AssertionError(f"there is no free port in {ports}")
