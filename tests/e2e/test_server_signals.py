"""No signal that tools send to servers ends one without a drain."""

import os
import shutil
import signal
import socket
import subprocess

import pytest
from support import BUILD, wait_until
from support.accounts import IS_ROOT
from support.http import format_request
from support.migrating import MIGRATING, owner, worker_of
from support.processes import children

NAMES = "USR1 USR2 WINCH ALRM VTALRM PROF IO URG PIPE CONT XCPU XFSZ STKFLT RTMIN RTMAX"
HARMLESS = [signal.Signals[f"SIG{name}"] for name in NAMES.split()]
REQUEST = format_request("POST", "/", b"body")


def test_harmless_signals_to_the_whole_group_end_no_process(serve):
    server = serve(MIGRATING, "--workers", 2)
    workers, connection = set(server.workers), server.http()
    first = owner(connection)
    for number in HARMLESS:
        os.killpg(server.pid, number)
    assert owner(connection) == first
    assert {owner(server.http()) for _ in range(4)} == workers
    assert not server.complaints


def test_nor_do_they_during_reloads(serve):
    # At an exit, the leak check runs in a process of its own, which dies of these signals.
    server = serve(MIGRATING, "--workers", 1, env={"ASAN_OPTIONS": "detect_leaks=0"})
    connection = server.http()
    owner(connection)

    def send_and_count():
        for number in HARMLESS * 20:
            os.killpg(server.pid, number)
        return server.log.count("reload finished")

    for reloads in range(1, 4):
        server.signal(signal.SIGHUP)
        wait_until(lambda: send_and_count() == reloads, "the reload")
    assert connection.request("GET", "/").headers["count"] == "2"
    assert not server.complaints


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGPWR], ids=["QUIT", "PWR"])
@pytest.mark.parametrize("reloading", [False, True], ids=["running", "reloading"])
def test_a_signal_to_stop_drains_however_often_it_comes(serve, number, reloading):
    server = serve(MIGRATING, "--workers", 1)
    connection = server.http()
    owner(connection)
    connection.send(REQUEST[:-1])
    if reloading:
        server.signal(signal.SIGHUP)
    os.killpg(server.pid, number)
    server.wait_for_log(f"{number.name}: draining")
    os.killpg(server.pid, number)
    connection.send(REQUEST[-1:])
    assert connection.response().body == b"body"
    connection.socket.shutdown(socket.SHUT_WR)
    assert server.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGPWR], ids=["QUIT", "PWR"])
def test_as_process_1_too(launch, number):
    container = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run(["unshare", *container, "true"]).returncode != 0:
        pytest.skip("this machine allows no namespaces")
    command = [BUILD / MIGRATING, "--listen", 0, "--workers", 1]
    server = launch(shutil.which("unshare"), *container, *command)
    server.wait_for_log(r"\[1\] listening on")
    [master] = children(server.pid)
    for each in HARMLESS:
        os.kill(master, each)
    with server.http() as connection:
        owner(connection)
    os.kill(master, number)
    assert server.wait() == 0


def log_path(server):
    return os.readlink(f"/proc/{server.pid}/fd/2")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2], ids=["USR1", "USR2"])
def test_a_rotated_log_is_reopened_by_every_process(serve, number):
    user = ["--user", "nobody"] if IS_ROOT else []
    server = serve(MIGRATING, "--workers", 1, "--access-log", *user)
    path, connection = log_path(server), server.http()
    for rotation in range(2):
        worker = owner(connection)
        os.rename(path, f"{path}.{rotation}")
        server.signal(number)
        wait_until(lambda: os.readlink(f"/proc/{worker}/fd/2") == path, "the worker to reopen")
        assert worker_of(connection.request("GET", f"/after-{rotation}")) == worker
        server.wait_for_log(f"target=/after-{rotation}")
        assert server.reload() == "finished"
        server.wait_for_workers(1)


def test_a_link_in_the_place_of_the_log_is_not_followed(serve, tmp_path):
    server = serve(MIGRATING, "--workers", 1)
    path, rotated, target = log_path(server), tmp_path / "rotated", tmp_path / "target"
    os.rename(path, rotated)
    os.symlink(target, path)
    server.signal(signal.SIGUSR1)
    try:
        wait_until(lambda: "cannot reopen the log" in rotated.read_text(), "the error")
    finally:
        os.rename(rotated, path)
    assert not target.exists()
