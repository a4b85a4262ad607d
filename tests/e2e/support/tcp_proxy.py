"""One address in front of a server, as a balancer or a slow network would be."""

import contextlib
import select
import socket
import threading
import time

from .network import connect


class TcpProxy:
    """A new connection goes to `target`, and older ones stay where they are.

    A connection with no traffic for `idle_timeout` seconds is closed. With `rate`, each connection
    carries so many bytes a second.
    """

    def __init__(
        self, target: str, idle_timeout: float | None = None, rate: int | None = None
    ) -> None:
        self.target = target
        self.rate = rate
        self.connections = 0
        self.carried = 0
        self._idle_timeout = idle_timeout
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, connect(self.target) as far:
            for side in near, far:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while ready := select.select([near, far], [], [], self._idle_timeout)[0]:
                for source in ready:
                    if not (data := source.recv(65536)):
                        return
                    (far if source is near else near).sendall(data)
                    self.carried += len(data)
                    if self.rate:
                        time.sleep(len(data) / self.rate)
