"""A server in which no worker can take a connection says so: in /healthz, `status` and the log."""

import contextlib
import os
import re
import resource
import signal
import socket

from support import wait_until
from support.admin import ADMIN, Admin
from support.commands import Commands
from support.http import format_request
from support.network import free_port
from support.processes import limited, suspend
from support.scripted import SCRIPTED, ask

HELLO = "examples/hello"


def expect_outage(server, admin, environment, cause):
    wait_until(lambda: admin.health() == (503, cause), cause)
    assert f"unhealthy: {cause}" in Commands(HELLO, environment)("status").out
    assert re.findall("no connection can be served: (.*)", server.log) == [cause]


def expect_recovery(server, admin):
    wait_until(lambda: admin.health() == (200, "ok"), "the recovery")
    server.wait_for_log("connections are served again")
    assert server.http().request("GET", "/").status == 200


def test_workers_that_are_out_of_descriptors(serve, environment):
    server = serve(HELLO, "--workers", 2, *ADMIN, preexec_fn=limited(resource.RLIMIT_NOFILE, 96))
    admin = Admin(server)
    clients = [server.connect() for _ in range(400)]
    expect_outage(server, admin, environment, "the workers are out of file descriptors")
    assert [admin.get("/metrics").status for _ in range(20)] == [503] * 20
    for client in clients:
        client.close()
    expect_recovery(server, admin)


def test_workers_that_are_stopped(serve, environment):
    server = serve(HELLO, "--workers", 2, *ADMIN)
    admin = Admin(server)
    for pid in server.workers:
        suspend(pid)
    expect_outage(server, admin, environment, "the workers do not respond")
    os.kill(server.workers[0], signal.SIGCONT)
    expect_recovery(server, admin)


def test_status_knows_of_stopped_workers_without_any_client(serve, environment):
    server = serve(HELLO, "--workers", 1, "--watchdog-timeout", "20s")
    suspend(server.workers[0])
    server.wait_for_log("no connection can be served")
    assert "unhealthy: the workers do not respond" in Commands(HELLO, environment)("status").out


def test_workers_that_keep_dying(serve):
    server = serve(HELLO, "--workers", 1, *ADMIN)
    admin = Admin(server)

    def kill_and_look():
        for pid in server.workers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        logged = "no connection can be served: the workers keep dying" in server.log
        return logged and admin.health() == (503, "the workers keep dying")

    wait_until(kill_and_look, "the outage")
    expect_recovery(server, admin)


def test_workers_whose_memory_is_spent(serve):
    server = serve(SCRIPTED, "--workers", 1, "--memory", "16M", *ADMIN)
    admin, client = Admin(server), server.connect()
    ask(client, "spend")
    assert admin.health() == (503, "the memory budget is spent")
    server.wait_for_log("no connection can be served: the memory budget is spent")
    ask(client, "spend")
    wait_until(lambda: admin.health() == (200, "ok"), "the recovery")


def test_a_server_that_waits_for_its_companion(launch, tmp_path):
    port = free_port()
    companion = ["--shell", "sh", "--script", "exec sleep 60", "--ready-file", tmp_path / "ready"]
    server = launch(SCRIPTED, "--listen", 0, "--workers", 1, "--admin", port, *companion)

    def connect():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), 20)

    with wait_until(connect, "the admin listener") as client:
        client.sendall(format_request("GET", "/healthz"))
        response = client.makefile("rb").read()
    assert response.startswith(b"HTTP/1.1 503") and response.endswith(b"the server is starting\n")
    (tmp_path / "ready").touch()
    assert Admin(server).health() == (200, "ok")
    assert not server.complaints
