"""Ports and sockets on this machine."""

import socket

from .waiting import DEADLINE

_reservations: list[socket.socket] = []


def reserve_port(port: int) -> int:
    """Keeps the kernel from giving the port to any other socket, but lets a server listen on it.

    The reservation is a socket that is bound and does not listen. It lasts until 256 more are made.
    """
    holder = socket.socket()
    try:
        holder.bind(("127.0.0.1", port))
    except OSError:
        holder.close()
        raise
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reservations.append(holder)
    if len(_reservations) > 256:
        _reservations.pop(0).close()
    return int(holder.getsockname()[1])


def free_port() -> int:
    """A loopback port that nothing listens on. Prefer port 0 where a program accepts it."""
    return reserve_port(0)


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
