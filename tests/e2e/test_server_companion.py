"""The program that the master runs beside its workers."""

import os
import signal

import pytest
from support import children, is_running, wait_until
from support.processes import descriptors
from support.scripted import SCRIPTED, ask
from support.server import LISTENING

POLITE = "trap 'echo companion stops; exit' TERM; echo companion runs; while :; do sleep .05; done"
STUBBORN = "trap '' TERM; echo companion runs; exec sleep 60"


@pytest.fixture
def accompany(launch, tmp_path):
    """Launches a server whose companion is ready once the file `ready` exists."""

    def accompany(script, *options, shell="sh", ready=True):
        if ready:
            (tmp_path / "ready").touch()
        companion = ["--shell", shell, "--script", script, "--ready-file", tmp_path / "ready"]
        server = launch(SCRIPTED, "--listen", 0, "--workers", 1, *companion, *options)
        if ready:
            server.wait_for_log(LISTENING)
            server.wait_for_log("companion runs")
        return server

    return accompany


def companion_of(server):
    [pid] = set(children(server.pid)) - set(server.workers)
    return pid


def test_it_starts_first_and_stops_last_even_on_ctrl_c(accompany, tmp_path):
    server = accompany(POLITE, ready=False)
    server.wait_for_log("companion runs")
    assert not server.workers and not server.addresses
    (tmp_path / "ready").touch()
    server.wait_for_log(LISTENING)

    stream = server.connect()
    ask(stream, "hold")
    os.killpg(server.pid, signal.SIGINT)
    server.wait_for_log("draining")
    ask(stream)
    stream.close()
    assert server.wait() == 0
    assert server.log.index("hook worker-stop") < server.log.index("companion stops")
    assert " error " not in server.log


def test_it_has_its_own_group_and_none_of_our_descriptors(accompany, tmp_path):
    server = accompany("echo companion runs; exec sleep 60", "--file", tmp_path / "file")
    pid = companion_of(server)
    assert os.getpgid(pid) == pid
    wait_until(lambda: len(descriptors(pid)) == 3, "only the standard descriptors")


def test_it_is_started_again(accompany):
    server = accompany(POLITE)
    pid = companion_of(server)
    os.kill(pid, signal.SIGKILL)
    server.wait_for_log(rf"(?s)sh \(pid {pid}\) was killed by signal 9.*companion runs")
    assert companion_of(server) != pid


def test_it_ends_in_good_order_when_the_master_is_killed(accompany, tmp_path):
    server = accompany(POLITE.replace("exit", f"touch {tmp_path}/stopped; exit"))
    pids = children(server.pid)
    server.signal(signal.SIGKILL)
    server.wait()
    wait_until(lambda: not any(map(is_running, pids)), "the children to exit")
    assert (tmp_path / "stopped").exists()


def test_one_that_ignores_term_is_killed(accompany):
    server = accompany(STUBBORN, "--companion-timeout", "200ms")
    pid = companion_of(server)
    server.stop()
    assert f"sh (pid {pid}) was killed by signal 9" in server.log


def test_a_stop_need_not_wait_for_it_to_be_ready(accompany):
    server = accompany(POLITE, ready=False)
    server.wait_for_log("companion runs")
    server.stop()
    assert "companion stops" in server.log


@pytest.mark.parametrize(
    "shell, script, timeout, message",
    [
        ("/no/such/program", "-", 20, "cannot run /no/such/program: No such file or directory"),
        ("sh", "exit 3", 20, "exited with status 3"),
        ("sh", "exec sleep 60", "100ms", "sh was not ready after 0.1 s"),
    ],
)
def test_one_that_never_gets_ready_fails_the_start(accompany, shell, script, timeout, message):
    server = accompany(script, "--companion-timeout", timeout, shell=shell, ready=False)
    assert server.wait() == 1
    assert message in server.log and "hook worker-start" not in server.log
