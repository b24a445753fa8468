"""Ports for programs that must be told theirs before they start."""

import contextlib
import socket

# The system gives out no port in this range by itself, to a server or to a connection.
_PORTS = range(20_000, 32_000, 2)
_reservations = []


def free_port():
    """A loopback port that no other test takes, even while its program is down.

    This process holds the port below it until it ends, and so other test processes pass it over.
    """
    for port in _PORTS:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            reservation = stack.enter_context(socket.socket())
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port + 1))
            _reservations.append(stack.pop_all())
            return port + 1
    raise AssertionError("No port is free")
