"""Reading a server's admin listener."""

from collections.abc import Callable
from typing import Any

from .http import Headers, HttpConnection, Response
from .server import Server
from .waiting import wait_until

ADMIN = ["--admin", "127.0.0.1:0"]


class Admin:
    """For a server with one main address. Each request has a connection of its own."""

    def __init__(self, server: Server) -> None:
        self.address = wait_until(lambda: server.addresses[1:], "the admin listener")[-1]
        self.url = f"http://{self.address}/"

    def get(self, target: str, headers: Headers | None = None) -> Response:
        with HttpConnection(self.address) as connection:
            return connection.request("GET", target, None, headers)

    def health(self) -> tuple[int, str]:
        response = self.get("/healthz")
        return response.status, response.body.decode().strip()

    def status(self) -> Any:
        response = self.get("/status")
        assert (response.status, response.headers["content-type"]) == (200, "application/json")
        return response.json()

    def metrics(self) -> dict[str, float]:
        """By the series' names, with their labels as they are written."""
        response = self.get("/metrics")
        assert response.status == 200
        lines = response.body.decode().splitlines()
        samples = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        assert len(dict(samples)) == len(samples)
        return {name: float(value) for name, value in samples}

    def wait_for(self, series: str, value: float) -> None:
        wait_until(lambda: self.metrics()[series] == value, f"{series} to be {value}")

    def wait_for_worker(self, condition: Callable[[Any], object], what: str) -> Any:
        return wait_until(lambda: next(filter(condition, self.status()["workers"]), None), what)
