"""HUP: what changes, what carries over, and what a failure leaves as it was."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest

from support import BUILD, children, connect, is_running, wait_until
from support.faults import preloading
from support.processes import command_line, descriptors, limited, suspend
from support.scripted import SCRIPTED
from support.scripted import ask as ask_scripted
from support.reloadable import RELOADABLE, answer, ask


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "a.ini"
    path.write_text("word = old")
    return path


@pytest.fixture
def binary(tmp_path):
    return Path(shutil.copy(BUILD / RELOADABLE, tmp_path))


@pytest.fixture
def start(serve, config, binary):
    def start(*arguments, **options):
        return serve(binary, "--config", config, "--workers", 2, *arguments, listen=None, **options)

    return start


def replace(binary, content):
    binary.unlink()
    binary.write_bytes(content)
    binary.chmod(0o755)


def kill_all_workers(server):
    old = server.wait_for_workers(2)
    for pid in old:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, old)), "the workers to die")


def test_connections_regions_and_the_port_carry_over_to_new_workers(start, config):
    server = start()
    stream, old = server.connect(), server.workers
    assert ask(stream)[2:] == ("old", 1)

    config.write_text("word = new")
    assert server.reload() == "finished"
    assert not set(old) & set(server.wait_for_workers(2))
    assert ask(stream)[2:] == ("new", 2)
    assert len(server.addresses) == 1

    config.write_text("word = unread")
    kill_all_workers(server)
    assert ask(server.connect())[2:] == ("new", 3)


def test_a_region_of_another_size_is_fresh_and_nothing_piles_up(start, config):
    server = start()
    ask(server.connect())
    baseline = len(descriptors(server.pid))
    for size in range(1, 4):
        config.write_text(f"region-size = {size}M\nword = word{size}")
        assert server.reload() == "finished"
        server.wait_for_workers(2)
        assert ask(server.connect()).lines == 1
    wait_until(lambda: len(descriptors(server.pid)) <= baseline, "the master's descriptors")


def test_the_binary_is_the_one_now_at_the_first_path(serve, binary, tmp_path):
    (tmp_path / "a.ini").write_text("word = relative")
    (tmp_path / "current").symlink_to(binary)
    arguments = ["--config", "a.ini", "--secret", "hunter2", "--workers", 1]
    server = serve(tmp_path / "current", *arguments, cwd=tmp_path)

    newer = shutil.copy(binary, tmp_path / "newer")
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to(newer)
    assert server.reload() == "finished"
    (worker,) = server.wait_for_workers(1)
    assert os.readlink(f"/proc/{worker}/exe") == str(newer)
    assert server.stdout.count("word <relative> secret <hunter2>") == 2


def test_a_secret_is_not_among_the_arguments_of_the_new_program(start, binary, tmp_path):
    server = start("--secret", "hunter2", "--secret=hunter3", "--tag", "visible")
    replace(binary, b'#!/bin/sh\necho "$@" >&2\n')
    assert server.reload().endswith("--secret *** *** --tag visible")


@pytest.mark.parametrize(
    "text, reason",
    [
        ("wrod = new", "a.ini:1: unknown key 'wrod'; the nearest is 'word'"),
        ("fail = trial", "the worker was told to fail"),
        ("listen = unix:no/such/folder", "cannot listen on unix:"),
        ("fail = hook", "the new program could not take over"),
        ("pid-file = no/such/folder", "the new program could not take over"),
        ("fail = worker\nregion-size = 1M\nlisten = unix:s", "a new worker did not get ready"),
    ],
)
def test_after_a_failure_the_old_workers_and_settings_stay(start, config, binary, text, reason):
    server = start()
    stream, old = server.connect(), server.workers
    pid = ask(stream).pid
    replace(binary, binary.read_bytes())
    config.write_text(text)
    assert reason in server.reload()
    assert ask(stream) == (pid, "main", "old", 2)
    assert server.wait_for_workers(2) == old

    kill_all_workers(server)
    assert ask(server.connect())[2:] == ("old", 3)
    assert os.readlink(f"/proc/{server.pid}/exe").endswith("(deleted)")
    assert not (config.parent / "s").exists()
    config.write_text("word = new")
    assert server.reload() == "finished"
    assert ask(server.connect())[2:] == ("new", 4)


def test_a_reload_that_fails_halfway_is_undone(start, config):
    server = start()
    streams = [server.connect() for _ in range(4)]
    config.write_text("word = new\nfail = second-worker")
    assert "did not get ready" in server.reload()
    wait_until(lambda: all(ask(stream).word == "old" for stream in streams), "the old word")


@pytest.mark.parametrize(
    "content, reason",
    [
        (None, "No such file or directory"),
        (b"\x7fELF, cut short", "Exec format error"),
        (b"#!/bin/sh\n", "exited with status 0"),
        (b"#!/bin/sh\nkill -SEGV $$\n", "killed by signal 11"),
        (b"#!/bin/sh\nsleep 60\n", "did not get ready in time"),
    ],
)
def test_a_broken_binary_changes_nothing(start, binary, content, reason):
    server = start("--watchdog-timeout", "1s" if b"sleep" in (content or b"") else "30s")
    old = server.workers
    replace(binary, content) if content else binary.unlink()
    assert reason in server.reload()
    assert children(server.pid) == old
    assert ask(server.connect()).word == "old"


def test_a_program_that_cannot_read_the_state_is_refused(start, binary):
    server = start()
    real = shutil.copy(binary, f"{binary}.real")
    other_version = "printf X | dd status=none bs=1 seek=8 conv=notrunc"
    script = f"#!/bin/sh\n{other_version} of=/dev/fd/${{FYKE__ESTATE#*:}}\nexec {real}\n"
    replace(binary, script.encode())
    assert "this version cannot take over from the running one" in server.reload()


def hold_the_trial(server, binary):
    """The next trial waits for the file that this returns, and then is the real program."""
    real, gate = shutil.copy(binary, f"{binary}.real"), binary.parent / "gate"
    script = f'#!/bin/sh\nwhile ! test -e {gate}; do sleep 0.01; done\nexec {real} "$@"\n'
    replace(binary, script.encode())
    server.signal(signal.SIGHUP)
    wait_until(lambda: any("/bin/sh" in command_line(pid) for pid in children(server.pid)))
    return gate


def test_the_master_serves_and_keeps_signals_during_a_reload(start, binary):
    server = start()
    gate = hold_the_trial(server, binary)
    server.signal(signal.SIGTTIN)
    server.signal(signal.SIGHUP)
    assert ask(server.connect()).word == "old"
    gate.touch()
    wait_until(lambda: server.log.count("reload finished") == 2, "both reloads")
    server.wait_for_workers(3)


def test_a_stop_ends_the_trial(start, binary):
    server = start()
    hold_the_trial(server, binary)
    everyone = children(server.pid)
    server.stop()
    assert not any(map(is_running, everyone))


def test_listeners_come_and_go_and_connections_keep_their_pipelines(start, config, tmp_path):
    config.write_text("listen = 0, unix:gone\nfirst = 0\nsecond = 0\npid-file = old.pid")
    server = start()
    wait_until(lambda: len(server.addresses) == 4)
    main, gone, first, second = server.addresses
    with connect(gone) as on_gone, connect(first) as on_first, connect(second) as on_second:
        streams = on_gone, on_first, on_second
        assert [ask(stream).listener for stream in streams] == ["main", "first", "second"]
        config.write_text(
            "listen = unix:added, 0\nfirst = unix:moved\nsecond = 0\npid-file = new.pid\nword = new"
        )
        assert server.reload() == "finished"
        wait_until(lambda: ask(on_gone)[1:3] == ("main", "new"))
        wait_until(lambda: ask(on_second)[1:3] == ("second", "new"))
        assert ask(on_first)[1:3] == ("first", "plain"), "it drains where it is"

    added, moved = server.addresses[4:]
    for address, listener in (main, "main"), (added, "main"), (moved, "first"), (second, "second"):
        with connect(address) as stream:
            assert ask(stream).listener == listener
    with pytest.raises(ConnectionRefusedError):
        connect(first)
    assert not (tmp_path / "gone").exists()
    assert [path.name for path in tmp_path.glob("*.pid")] == ["new.pid"]


def test_a_port_goes_from_one_address_to_all_and_back(start, config, launch):
    server = start(env=preloading("hosts"))
    stream, port = server.connect(), server.address.split(":")[1]
    config.write_text(f"listen = 0.0.0.0:{port}\nfail = worker")
    assert "did not get ready" in server.reload()
    assert ask(server.connect()).word == "old"

    config.write_text(f"listen = 0.0.0.0:{port}")
    assert server.reload() == "finished"
    with connect(f"127.0.0.2:{port}") as other:
        assert ask(other).listener == "main"
    assert launch(RELOADABLE, "--listen", port).wait() == 1

    config.write_text(f"listen = 127.0.0.1:{port}")
    assert server.reload() == "finished"
    assert ask(stream).listener == ask(server.connect()).listener == "main"
    with pytest.raises(ConnectionRefusedError):
        connect(f"127.0.0.2:{port}")


def test_the_pid_file_stays_locked(start, launch, tmp_path):
    server = start("--pid-file", tmp_path / "pid")
    assert server.reload() == "finished"
    rival = launch(RELOADABLE, "--pid-file", tmp_path / "pid")
    assert rival.wait() == 1
    assert f"running server, pid {server.pid}" in rival.log


def test_connections_that_wait_for_stopped_workers_survive_the_exec(start):
    server = start(preexec_fn=limited(resource.RLIMIT_NOFILE, 256))
    for pid in server.workers:
        suspend(pid)
    baseline = len(descriptors(server.pid))
    streams = [server.connect() for _ in range(40)]
    for stream in streams:
        stream.sendall(b"\n")
    wait_until(lambda: len(descriptors(server.pid)) >= baseline + 40, "the take-back")
    assert server.reload() == "finished"
    assert sorted(answer(stream).lines for stream in streams) == list(range(1, 41))


def test_what_cannot_move_is_held_to_its_deadline_across_another_reload(serve):
    server = serve(SCRIPTED, "--workers", 1, "--drain-timeout", "1s")
    stream = server.connect()
    old = ask_scripted(stream, "hold")
    stream.sendall(b"hang\n")
    assert [server.reload(), server.reload()] == ["finished"] * 2
    server.wait_for_log(rf"pid {old}\) was killed because it did not exit")
    assert server.log.count("hook ready") == 1


def test_a_companion_runs_on_unless_its_command_changes(serve, config, tmp_path):
    def configure(script):
        config.write_text(f"shell = sh\nready-file = /\nscript = {script}")

    def companions():
        return {command_line(pid): pid for pid in children(server.pid) if pid not in server.workers}

    configure("exec sleep 61")
    server = serve(SCRIPTED, "--config", config, "--workers", 1)
    first = wait_until(lambda: companions().get("sleep 61"))
    assert server.reload() == "finished"
    server.wait_for_workers(1)
    assert companions() == {"sleep 61": first}

    config.write_text(f"shell = sh\nready-file = {tmp_path}/never\nscript = exit 1")
    assert "the new companion did not get ready" in server.reload()
    configure("exec sleep 62")
    assert is_running(first)
    assert server.reload() == "finished"
    wait_until(lambda: list(companions()) == ["sleep 62"], "the companions to change over")
