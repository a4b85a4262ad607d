"""A client of the Redis gateway, and what every answer of the gateway must look like."""

import json
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .http import Headers, HttpConnection, Response, format_request
from .server import Server
from .waiting import DEADLINE, wait_until

TOKEN = "the-token-of-the-tests"


def json_of(response: Response, status: int = 200) -> Any:
    assert response.status == status, response.body[:1000]
    assert response.headers["content-type"].startswith("application/json")
    return response.json()


def result_of(response: Response) -> Any:
    body = json_of(response)
    assert list(body) == ["result"]
    return body["result"]


def error_of(response: Response, status: int) -> str:
    body = json_of(response, status)
    assert list(body) == ["error"]
    assert isinstance(body["error"], str) and body["error"]
    return body["error"]


def to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


class GatewayClient:
    """One connection, whose requests carry the token."""

    def __init__(self, server: Server, token: str = TOKEN) -> None:
        self.connection: HttpConnection = server.http()
        self._authorization = {"Authorization": f"Bearer {token}"}

    def format(
        self, method: str, target: str, body: bytes | None = None, headers: Headers | None = None
    ) -> bytes:
        return format_request(method, target, body, {**self._authorization, **(headers or {})})

    def request(
        self, method: str, target: str, body: bytes | None = None, headers: Headers | None = None
    ) -> Response:
        self.connection.send(self.format(method, target, body, headers))
        return self.connection.response(method)

    def get(self, target: str, headers: Headers | None = None) -> Response:
        return self.request("GET", target, None, headers)

    def post(self, target: str, body: Any, headers: Headers | None = None) -> Response:
        """Bytes are sent as they are, and anything else as JSON."""
        data = body if isinstance(body, bytes) else to_json(body)
        return self.request("POST", target, data, headers)

    def call(self, *command: Any) -> Any:
        """The result of a command that must succeed."""
        return result_of(self.post("/", command))

    def together(self, *requests: bytes) -> list[Response]:
        """Sends formatted requests in one write, and reads as many responses."""
        self.connection.send(b"".join(requests))
        return [self.connection.response() for _ in requests]


class EventStream:
    """A subscriber that reads as a browser does, joining the data lines of each event."""

    def __init__(
        self, server: Server, target: str, method: str = "GET", token: str = TOKEN
    ) -> None:
        client = GatewayClient(server, token)
        self.connection = client.connection
        self.connection.send(client.format(method, target, b"[]" if method == "POST" else None))
        head = self.connection.head()
        assert (head.status, head.headers["content-type"]) == (200, "text/event-stream")
        self._events: deque[bytes] = deque()
        self._rest = b""

    def raw(self) -> bytes | None:
        """The lines of the next event or comment, or None at the end of the stream."""
        while not self._events:
            if not (chunk := self.connection.chunk()):
                assert not self._rest
                return None
            *whole, self._rest = (self._rest + chunk).split(b"\n\n")
            self._events.extend(whole)
        return self._events.popleft()

    def next(self) -> str:
        deadline = time.monotonic() + DEADLINE
        while (event := self.raw()) == b":":
            assert time.monotonic() < deadline, "nothing but comments has come"
        assert event is not None, "the stream has ended"
        lines = event.decode().split("\n")
        assert b"\r" not in event and all(line.startswith("data: ") for line in lines), event
        return "\n".join(line.removeprefix("data: ") for line in lines)


def subscribed(server: Server, channel: str, method: str = "GET") -> EventStream:
    stream = EventStream(server, f"/subscribe/{channel}", method)
    assert stream.next() == f"subscribe,{channel},1"
    return stream


class BusyClient:
    """For the length of a with block, a second client increments the key "busy" without pause.

    Leaving the block fails if it ever got an error, or a reply that was meant for somebody else.
    """

    def __init__(self, server: Server) -> None:
        self._client = GatewayClient(server)
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._rounds = 0

    def __enter__(self) -> "BusyClient":
        self._outcome = self._pool.submit(self._run)
        self._wait_for_a_whole_round()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait_for_a_whole_round()
        finally:
            self._stop.set()
            self._pool.shutdown()
        self._outcome.result()

    def _wait_for_a_whole_round(self) -> None:
        goal = self._rounds + 2
        wait_until(lambda: self._rounds >= goal or self._outcome.done(), "the busy client")

    def _run(self) -> None:
        count = 0
        while not self._stop.is_set():
            text = f"round {self._rounds}"
            commands = [["ECHO", text], ["INCR", "busy"]]
            echo, increment = json_of(self._client.post("/pipeline", commands))
            assert echo == {"result": text}
            assert increment["result"] > count
            count = increment["result"]
            self._rounds += 1
