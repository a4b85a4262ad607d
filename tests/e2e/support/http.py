"""An HTTP/1.1 client that sends exactly what it is told to, and hides nothing of the answer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .network import connect

Headers = Mapping[str, str]


@dataclass
class Response:
    status: int
    headers: dict[str, str]  # names in lower case; the values of a repeated name joined by ", "
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body.decode())


def format_request(
    method: str, target: str, body: bytes | None = None, headers: Headers | None = None
) -> bytes:
    """A whole request. Join several to pipeline them."""
    fields = {"Host": "localhost"}
    if body is not None:
        fields["Content-Length"] = str(len(body))
    fields.update(headers or {})
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {text}" for name, text in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


class HttpConnection:
    def __init__(self, address: str) -> None:
        self.socket = connect(address)
        self._input = self.socket.makefile("rb")

    def __enter__(self) -> "HttpConnection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def request(
        self, method: str, target: str, body: bytes | None = None, headers: Headers | None = None
    ) -> Response:
        self.send(format_request(method, target, body, headers))
        return self.response(method)

    def response(self, method: str = "GET") -> Response:
        """Reads the next response, a 100 Continue included. `method` matters only for HEAD."""
        response = self.head()
        if method != "HEAD" and response.status >= 200 and response.status not in (204, 304):
            response.body = self._body(response.headers)
        return response

    def head(self) -> Response:
        """Reads the next response as far as its body, which chunk() can then read."""
        version, code, _ = self._line().split(" ", 2)
        assert version == "HTTP/1.1", f"a response starts with {version!r}"
        return Response(int(code), self._fields(), b"")

    def chunk(self) -> bytes:
        """The next chunk of a body, which is empty at its end."""
        size = int(self._line(), 16)
        data = self._bytes(size)
        assert self._line() == "", "a chunk is longer than its size"
        return data

    def at_end(self) -> bool:
        """Waits for more input, and tells whether the server closed the connection instead."""
        return not self._input.peek(1)

    def _line(self) -> str:
        line = self._input.readline()
        assert line.endswith(b"\r\n"), f"the connection ended after {line!r}"
        return line[:-2].decode("latin-1")

    def _bytes(self, count: int) -> bytes:
        data = self._input.read(count)
        assert len(data) == count, f"the connection ended after {len(data)} of {count} bytes"
        return data

    def _fields(self) -> dict[str, str]:
        values: dict[str, list[str]] = {}
        while line := self._line():
            name, value = line.split(":", 1)
            values.setdefault(name.lower(), []).append(value.strip())
        return {name: ", ".join(texts) for name, texts in values.items()}

    def _body(self, headers: Headers) -> bytes:
        if headers.get("transfer-encoding") == "chunked":
            return b"".join(iter(self.chunk, b""))
        if "content-length" in headers:
            return self._bytes(int(headers["content-length"]))
        return self._input.read()
