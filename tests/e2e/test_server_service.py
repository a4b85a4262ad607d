"""Under a service manager, and as the first process of a container."""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import time

import pytest

from support import BUILD, DEADLINE, HttpConnection, children, connect, wait_until
from support.gateway import GatewayClient
from support.processes import command_line, state
from support.scripted import SCRIPTED, ask
from support.server import LISTENING


@pytest.fixture(params=["", "@"], ids=["path", "abstract"])
def manager(request, cleanup, tmp_path):
    """The variable that names a socket, and a function that reads its next notification."""
    name = f"{request.param}{tmp_path}/n"
    inbox = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    inbox.bind(name.replace("@", "\0", 1))
    inbox.settimeout(DEADLINE)

    def receive():
        return dict(line.split("=", 1) for line in inbox.recv(4096).decode().split("\n"))

    return {"NOTIFY_SOCKET": name}, receive


def test_it_tells_of_readiness_reloads_and_the_stop(manager, launch, tmp_path):
    variables, receive = manager
    config = tmp_path / "fyke.conf"
    config.write_text("")
    server = launch(SCRIPTED, "--listen", 0, "--workers", 2, "--config", config, env=variables)
    assert receive() == {"READY": "1", "STATUS": "serving"}
    assert len(server.workers) == 2 and server.addresses

    for text, status in [("wokers = 1", "reload failed: .*wokers"), ("", "^serving$")]:
        config.write_text(text)
        sent_at = time.monotonic_ns() // 1000
        server.signal(signal.SIGHUP)
        began = receive()
        assert began["RELOADING"] == "1" and int(began["MONOTONIC_USEC"]) >= sent_at
        ended = receive()
        assert ended["READY"] == "1" and re.search(status, ended["STATUS"])
        assert ask(server.connect())

    server.stop()
    assert receive()["STOPPING"] == "1"


def test_a_generated_token_stays_out_of_the_journal(serve, tmp_path):
    journal, ours = socket.socketpair()
    with journal:
        with ours:
            file = os.fstat(ours.fileno())
            variables = {"JOURNAL_STREAM": f"{file.st_dev}:{file.st_ino}"}
            options = {"env": variables, "preexec_fn": lambda: os.dup2(ours.fileno(), 1)}
            server = serve("fyke", "serve", "--workers", 1, "--data-dir", tmp_path, **options)
        token = (tmp_path / "token").read_text().strip()
        assert GatewayClient(server, token).call("PING") == "PONG"
        server.stop()
        assert journal.recv(4096) == b"" and token not in server.log


@pytest.fixture
def activate(launch):
    """Launches a program with sockets from descriptor 3 on, as a service manager does."""

    def activate(sockets, program, *arguments, pid="$$"):
        def renumber():
            copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 100) for each in sockets]
            for number, copy in enumerate(copies, 3):
                os.dup2(copy, number)

        script = f'LISTEN_PID={pid} LISTEN_FDS={len(sockets)} exec "$@"'
        command = ["-c", script, "-", BUILD / program, "--workers", 1, *arguments]
        return launch("/bin/sh", *command, preexec_fn=renumber, close_fds=False)

    return activate


@pytest.fixture
def tcp(cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    return listener, f"127.0.0.1:{listener.getsockname()[1]}"


def test_passed_sockets_replace_the_default_and_outlast_reloads_and_the_server(
    activate, tcp, cleanup, tmp_path
):
    local = cleanup.enter_context(socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX))
    addresses = [tcp[1], f"unix:{tmp_path}/s"]
    for _ in range(2):
        early = cleanup.enter_context(HttpConnection(addresses[1]))
        server = activate([tcp[0], local], "examples/hello")
        assert early.request("GET", "/").status == 200
        for _ in range(2):
            assert server.reload() == "finished"
            for address in addresses:
                with HttpConnection(address) as connection:
                    assert connection.request("GET", "/").status == 200
        assert server.addresses == addresses
        server.stop()


def test_listen_may_name_a_passed_socket_or_add_to_them(activate, tcp, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text(f"listen = {tcp[1]}\nlisten = unix:{tmp_path}/s\n")
    server = activate([tcp[0]], SCRIPTED, "--config", config)
    server.wait_for_log("listening on unix:")
    assert server.addresses[:2] == [tcp[1], f"unix:{tmp_path}/s"]

    config.write_text(f"listen = unix:{tmp_path}/s\n")
    assert server.reload() == "finished"
    with connect(tcp[1]) as stream:
        assert ask(stream)


def test_sockets_for_another_process_are_not_taken(activate, tcp):
    server = activate([tcp[0]], "examples/hello", "--listen", 0, pid="$PPID")
    server.wait_for_log(LISTENING)
    server.stop()
    assert tcp[1] not in server.addresses


def test_a_socket_that_does_not_listen_is_refused(activate):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        server = activate([datagrams], "examples/hello")
    assert server.wait() == 1
    assert "descriptor 3 of LISTEN_FDS is not a stream socket" in server.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_as_process_1_it_reaps_orphans_reloads_and_stops(number, launch, tmp_path):
    container = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run(["unshare", *container, "true"]).returncode != 0:
        pytest.skip("this machine allows no namespaces")
    (tmp_path / "ready").touch()
    script = "(setsid sleep 59 &); exec sleep 60"
    companion = ["--shell", "sh", "--script", script, "--ready-file", tmp_path / "ready"]
    command = [BUILD / SCRIPTED, "--listen", 0, "--workers", 1, *companion]
    server = launch(shutil.which("unshare"), *container, *command)
    server.wait_for_log(r"\[1\] listening on")
    [master] = children(server.pid)

    def orphans():
        return [pid for pid in children(master) if command_line(pid) == "sleep 59"]

    [orphan] = wait_until(orphans, "the orphan")
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: state(orphan) == "", "the orphan to be reaped")

    os.kill(master, signal.SIGHUP)
    server.wait_for_log(r"\[1\] reload finished")
    assert ask(server.connect())
    os.kill(master, number)
    assert server.wait() == 0
