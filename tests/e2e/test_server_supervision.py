"""Workers that die or hang, a master that dies, and stopping."""

import os
import re
import resource
import signal
from datetime import datetime, timedelta

import pytest
from support import connect, is_running, wait_until
from support.processes import descriptors, limited, suspend
from support.scripted import SCRIPTED, ask, send


def refuses(address):
    try:
        connect(address).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    return False


def held_connection(server):
    stream = server.connect()
    return stream, ask(stream, "hold")


def test_a_crash_costs_one_log_line_and_only_that_workers_connections(serve):
    server = serve(SCRIPTED, "--workers", 2, preexec_fn=limited(resource.RLIMIT_CORE, 0))
    baseline = len(descriptors(server.pid))
    doomed, safe = server.connect(), server.connect()
    victim, survivor = ask(doomed), ask(safe)
    assert send(doomed, "crash").recv(1) == b""

    wait_until(lambda: ask(server.connect()) != survivor, "a new worker")
    assert ask(safe) == survivor
    [line] = [line for line in server.log.splitlines() if f"pid {victim}" in line]
    assert "was killed by signal 6 (Aborted)" in line
    wait_until(lambda: len(descriptors(server.pid)) == baseline, "the descriptors to be closed")


def test_a_crash_loop_backs_off_and_recovers(serve, tmp_path):
    poison = tmp_path / "poison"
    server = serve(SCRIPTED, "--workers", 1, "--poison", poison)
    poison.touch()
    os.kill(server.workers[0], signal.SIGKILL)
    server.wait_for_log(r"(?s)(exited with status 1.*){4}")
    stream = server.connect()
    poison.unlink()
    assert ask(stream) in server.workers

    deaths = re.findall(r"(\S+)Z .* exited with status 1", server.log)
    first, last = (datetime.fromisoformat(deaths[i]) for i in (0, 3))
    assert last - first >= timedelta(milliseconds=25 + 50 + 100 - 1)


def test_the_watchdog_replaces_only_the_stuck_worker(serve):
    server = serve(SCRIPTED, "--workers", 2, "--watchdog-timeout", "2s")
    stuck, idle = server.connect(), server.connect()
    victim, survivor = ask(stuck), ask(idle)
    assert send(stuck, "hang").recv(1) == b""
    server.wait_for_log(rf"\(pid {victim}\) was killed because it was stuck")
    assert ask(idle) == survivor
    wait_until(lambda: ask(server.connect()) != survivor, "a new worker")


def test_a_worker_that_gets_term_is_replaced_before_it_drains(serve):
    server = serve(SCRIPTED, "--workers", 1)
    stream, old = held_connection(server)
    os.kill(old, signal.SIGTERM)
    server.wait_for_log("makes way")
    assert ask(server.connect()) != old
    assert ask(stream) == old
    stream.close()
    wait_until(lambda: not is_running(old), "the old worker to exit")
    assert " error " not in server.log


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/s"])
def test_a_killed_master_is_replaced_while_its_workers_finish(serve, tmp_path, listen):
    options = ["--workers", 2, "--pid-file", tmp_path / "pid"]
    old = serve(SCRIPTED, *options, listen=listen.format(tmp_path))
    stream, worker = held_connection(old)
    orphans = old.workers
    old.signal(signal.SIGKILL)
    old.wait()

    new = serve(SCRIPTED, *options, listen=old.address)
    assert int((tmp_path / "pid").read_text()) == new.pid
    assert ask(stream) == worker
    stream.close()
    wait_until(lambda: not any(map(is_running, orphans)), "the old workers to exit")
    assert ask(new.connect()) in new.workers
    assert old.log.count("hook worker-stop") == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_drains(serve, number):
    server = serve(SCRIPTED, "--workers", 2)
    stream, worker = held_connection(server)
    os.killpg(server.pid, number)
    wait_until(lambda: refuses(server.address), "the listener to close")
    assert ask(stream) == worker
    stream.close()
    assert server.wait() == 0
    assert " error " not in server.log


def test_a_second_signal_stops_at_once(serve):
    server = serve(SCRIPTED, "--workers", 1)
    _, worker = held_connection(server)
    server.signal(signal.SIGTERM)
    server.wait_for_log("draining")
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert not is_running(worker)


def test_the_drain_timeout_closes_connections_and_kills_a_stuck_worker(serve):
    server = serve(SCRIPTED, "--workers", 2, "--drain-timeout", "100ms")
    stream, _ = held_connection(server)
    other, stuck = held_connection(server)
    send(other, "hang")
    server.signal(signal.SIGTERM)
    with pytest.raises(ConnectionResetError):
        stream.recv(1)
    assert server.wait() == 0
    assert "connections closed unfinished: 1" in server.log
    assert f"(pid {stuck}) was killed because it did not exit" in server.log


def test_a_stopped_worker_does_not_hold_up_the_drain(serve):
    server = serve(SCRIPTED, "--workers", 1)
    suspend(server.workers[0])
    server.stop()
    assert "hook worker-stop" in server.log


@pytest.mark.parametrize(
    "number, line",
    [(signal.SIGHUP, "reload finished"), (signal.SIGTTIN, "scaling"), (signal.SIGTTOU, "scaling")],
)
def test_a_signal_to_the_whole_group_is_the_masters_alone(serve, number, line):
    server = serve(SCRIPTED, "--workers", 1)
    stream, worker = held_connection(server)
    os.killpg(server.pid, number)
    server.wait_for_log(line)
    assert ask(stream) == worker
