"""A proxy to a Redis that never reports a changed key, though it seems to track them."""

import contextlib
import socket
import threading

from .network import connect
from .redis import RedisServer

PREFIX = b"$6\r\nPREFIX\r\n$4\r\nhot:\r\n"


class UntrackedProxy:
    """It has Redis track another prefix than "hot:"."""

    def __init__(self, redis: RedisServer) -> None:
        self._redis = redis
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self) -> "UntrackedProxy":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], connect(self._redis.address)
                for ends in (near, far), (far, near):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError), source:
        while data := source.recv(65536):
            target.sendall(data.replace(PREFIX, PREFIX.replace(b"hot:", b"not:")))
        target.shutdown(socket.SHUT_RDWR)
