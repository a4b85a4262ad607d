"""Starting a server: its options, listeners, hooks and what it says when it cannot."""

import os
import random
import re
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import connect, is_running
from support.processes import command_line, descriptors, limited
from support.scripted import OWN_SOCKETS, SCRIPTED, ask


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_echo_returns_every_byte_and_closes_on_drain(serve):
    server = serve("examples/echo", "--workers", 2)
    payload = random.Random(1).randbytes(3_000_000)
    stream = server.connect()
    with ThreadPoolExecutor() as pool, stream.makefile("rb") as reader:
        pool.submit(stream.sendall, payload)
        assert reader.read(len(payload)) == payload
    server.signal(signal.SIGTERM)
    assert stream.recv(1) == b""
    stream.close()
    assert server.wait() == 0


def test_help_and_version(launch):
    helper = launch(SCRIPTED, "serve", "--help")
    assert helper.wait() == 0
    assert helper.stdout.startswith("Usage: scripted serve [OPTION]...")
    assert "--secret TEXT" in helper.stdout and "Default: 30s." in helper.stdout
    assert "--poison" not in helper.stdout
    assert max(map(len, helper.stdout.splitlines())) <= 80

    version = launch(SCRIPTED, "--version", env={"FYKE_WORKERS": "nonsense"})
    assert (version.wait(), version.stdout) == (0, "scripted 1.2.3\n")


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("serve", "--listen is required"),
        ("--listen 0 --wrokers 2", "unknown option --wrokers; the nearest is --workers"),
        ("--listen 0 --workers 0", "--workers: expected a whole number from 1 to 1024, not '0'"),
        ("--listen 70000", "--listen: expected HOST:PORT"),
        ("--listen 0 --workers 4 --memory 32M", "--memory: 4 workers need at least 64M"),
        ("--listen 0 --fail-in configure", "hook configure"),
    ],
)
def test_usage_errors_exit_2(launch, arguments, message):
    server = launch(SCRIPTED, *arguments.split())
    assert server.wait() == 2
    assert message in server.log


def test_a_flag_wins_over_its_variable(serve):
    server = serve(SCRIPTED, "--workers", 3, env={"FYKE_WORKERS": "1", "FYKE_MEMORY": "100M"})
    assert len(server.workers) == 3
    assert "3 workers with 32 MiB each" in server.log


def test_the_default_is_a_worker_for_each_usable_cpu(serve):
    one_cpu = {min(os.sched_getaffinity(0))}
    assert len(serve(SCRIPTED, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu)).workers) == 1


def test_titles_replace_the_arguments_and_their_secrets(serve, tmp_path):
    file = tmp_path / "file"
    server = serve(SCRIPTED, "--workers", 2, "--secret", "hunter2", "--file", file)
    assert command_line(server.pid) == f"scripted: master {server.address}"
    assert sorted(map(command_line, server.workers)) == ["scripted: worker 0", "scripted: worker 1"]
    ask(server.connect(), "file")
    assert file.read_text() == "hunter2\n"


def test_a_secret_variable_is_wiped_too(serve):
    server = serve(SCRIPTED, "--workers", 1, env={"FYKE_SECRET": "hunter2"})
    for pid in [server.pid, *server.workers]:
        assert b"hunter2" not in Path(f"/proc/{pid}/environ").read_bytes()


def test_hooks_run_in_order(serve):
    server = serve(SCRIPTED, "--workers", 2)
    assert f"the first address is {server.address}\n" in server.log
    server.stop()
    assert re.findall(r"(?<=hook )\S+|listening", server.log) == [
        *["configure", "bound", "worker-start", "worker-start"],
        *["ready", "listening", "worker-stop", "worker-stop"],
    ]


@pytest.mark.parametrize("hook", ["bound", "worker-start"])
def test_a_failed_hook_leaves_nothing_behind(launch, tmp_path, hook):
    files = ["--listen", f"unix:{tmp_path}/s", "--pid-file", tmp_path / "pid"]
    server = launch(SCRIPTED, *files, "--workers", 2, "--fail-in", hook)
    assert server.wait() == 1
    assert not server.addresses and not list(tmp_path.iterdir())
    assert not any(is_running(int(pid)) for pid in re.findall(r"\[(\d+)\]", server.log))


def test_each_listener_has_its_own_pipeline(serve, tmp_path):
    server = serve(SCRIPTED, "--listen", f"unix:{tmp_path}/s", "--further", "0")
    server.wait_for_log(r"(?s)(listening on \S+\n.*){3}")
    local, tcp, further = server.addresses
    for address in (local, tcp):
        with connect(address) as stream:
            assert ask(stream) in server.workers
    with connect(further) as stream:
        assert stream.recv(100) == b"further\n"
    server.stop()
    assert not (tmp_path / "s").exists()


@pytest.mark.skipif(not has_ipv6(), reason="no IPv6 on loopback")
def test_ipv6(serve):
    server = serve(SCRIPTED, "--dispatch", "source-hash", listen="[::1]:0")
    assert server.address.startswith("[::1]:")
    assert ask(server.connect()) == ask(server.connect())


def test_a_filter_refuses_connections_in_the_master(serve):
    server = serve(SCRIPTED)
    target = server.connect().getpeername()
    with socket.create_connection(target, 20, ("127.0.0.9", 0)) as refused:
        assert refused.recv(1) == b""
    assert ask(server.connect()) in server.workers


def test_an_address_or_pid_file_in_use_is_left_to_its_owner(serve, launch, tmp_path):
    pid_file = tmp_path / "pid"
    owner = serve(SCRIPTED, "--pid-file", pid_file, listen=f"unix:{tmp_path}/s")

    rival = launch(SCRIPTED, "--listen", owner.address)
    assert rival.wait() == 1
    assert f"cannot listen on {owner.address}: Address already in use" in rival.log
    rival = launch(SCRIPTED, "--listen", 0, "--pid-file", pid_file)
    assert rival.wait() == 1
    assert f"belongs to a running server, pid {owner.pid}" in rival.log

    assert int(pid_file.read_text()) == owner.pid
    assert ask(owner.connect()) in owner.workers


def test_workers_are_pinned_and_reniced(serve):
    cpus = sorted(os.sched_getaffinity(0))
    server = serve(SCRIPTED, "--workers", 3, "--pin-cpus", "--priority", 19)
    for pid in server.workers:
        slot = int(command_line(pid).split()[-1])
        assert os.sched_getaffinity(pid) == {cpus[slot % len(cpus)]}
        assert os.getpriority(os.PRIO_PROCESS, pid) == 19


def test_a_worker_holds_nothing_of_the_masters_or_of_another_workers(serve, tmp_path):
    server = serve(SCRIPTED, "--workers", 3, "--pid-file", tmp_path / "pid")
    for pid in server.workers:
        held = descriptors(pid)
        assert len({target for target in held if target.startswith("socket:")}) == OWN_SOCKETS
        assert sum("fyke-arena" in target for target in held) == 1
        assert str(tmp_path / "pid") not in held
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        assert len({line.split()[4] for line in maps if "fyke-arena" in line}) == 1


def test_the_descriptor_limit_is_raised(serve):
    server = serve(SCRIPTED, "--workers", 1, preexec_fn=limited(resource.RLIMIT_NOFILE, 64, 512))
    assert resource.prlimit(server.workers[0], resource.RLIMIT_NOFILE) == (512, 512)


@pytest.mark.parametrize(
    "kind, limit, advice",
    [
        (resource.RLIMIT_FSIZE, 1 << 20, "ulimit -f"),
        (resource.RLIMIT_FSIZE, 100 << 20, "ulimit -f"),
        (resource.RLIMIT_NOFILE, 32, "ulimit -n"),
    ],
)
def test_a_limit_that_is_too_low_is_named(launch, kind, limit, advice):
    arguments = ["--listen", 0, "--workers", 2, "--memory", "1G"]
    server = launch(SCRIPTED, *arguments, preexec_fn=limited(kind, limit))
    assert server.wait() == 1
    assert server.log.count(advice) == 1
