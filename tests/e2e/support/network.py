"""Ports and sockets on this machine."""

import socket

from .waiting import DEADLINE


def free_port() -> int:
    """A loopback port that nothing listens on. Prefer port 0 where a program accepts it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def connect(address: str) -> socket.socket:
    """Connects to HOST:PORT, [HOST]:PORT or unix:PATH. Calls on the socket have a deadline."""
    if not address.startswith("unix:"):
        host, _, port = address.rpartition(":")
        stream = socket.create_connection((host.strip("[]"), int(port)), DEADLINE)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return stream

    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(DEADLINE)
    try:
        stream.connect(address.removeprefix("unix:"))
    except OSError:
        stream.close()
        raise
    return stream
