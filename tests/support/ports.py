"""Loopback ports for the servers that tests start."""

import errno
import random
import socket

# Below the range that the kernel gives to outgoing connections. A port from that range can be taken
# while its server is down, even by a client that is trying to reconnect to it.
PORTS = range(10_000, 32_000)


def free_port() -> int:
    while True:
        # Tests may seed the shared generator, and parallel ones would then pick the same ports.
        port = random.SystemRandom().choice(PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return port
