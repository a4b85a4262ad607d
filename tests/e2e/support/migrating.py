"""For tests/e2e/programs/migrating.c, and for replacing the workers of any server."""

import os
import signal

from .http import HttpConnection, Response
from .processes import is_running
from .server import Server
from .waiting import wait_until

MIGRATING = "tests/e2e/programs/migrating"


def worker_of(response: Response) -> int:
    assert response.status == 200, response.body
    return int(response.headers["worker"])


def owner(connection: HttpConnection) -> int:
    """The pid of the worker that has the connection now."""
    return worker_of(connection.request("GET", "/"))


def retire(server: Server, pid: int) -> None:
    """Has a worker replaced, and waits until it has been told to go."""
    os.kill(pid, signal.SIGTERM)
    server.wait_for_log(rf"\(pid {pid}\) makes way")


def wait_for_exit(pid: int) -> None:
    wait_until(lambda: not is_running(pid), f"worker {pid} to exit")


def replace_workers(server: Server) -> None:
    for pid in server.workers:
        os.kill(pid, signal.SIGTERM)
        wait_for_exit(pid)
