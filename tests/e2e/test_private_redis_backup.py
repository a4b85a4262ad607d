"""`fyke backup` and `fyke restore`, and what a damaged AOF is met with."""

import os
import pwd
import re
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from support import BUILD, children, is_running, wait_until
from support.accounts import IS_ROOT
from support.commands import Commands, outcome_of
from support.gateway import BusyClient, GatewayClient, json_of
from support.private_redis import call, call_directly, contents, redis_of, serve_folder
from support.processes import state, suspend
from support.waiting import DEADLINE

LOST = "Redis closed the connection; no backup was made"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "it's data"


@pytest.fixture
def start(serve, data):
    return lambda folder=data, **options: serve_folder(serve, folder, **options)


@pytest.fixture
def fyke(environment, tmp_path):
    return Commands("fyke", environment, cwd=tmp_path)


@pytest.fixture
def rdb(redis, tmp_path):
    """The file of another Redis, in which k is "backup"."""
    redis.call("SET", "k", "backup")
    redis.call("SAVE")
    folder = Path(os.fsdecode(redis.call("CONFIG", "GET", "dir")[1]))
    return shutil.copy(folder / "dump.rdb", tmp_path / "other.rdb")


@pytest.fixture
def earlier(start, data):
    """The files of a stopped server, in which k is "earlier"."""
    server = start()
    call(server, "SET", "k", "earlier")
    call_directly(data, "SAVE")
    server.stop()
    return contents(data)


def test_backup_under_writes_shows_one_moment_and_restores(start, fyke, data, tmp_path):
    server = start()
    fill = "for i = 1, 20000 do redis.call('SET', 'key' .. i, i) end"
    call(server, "EVAL", fill, 0)
    call(server, "SET", "brief", "v", "EX", 1000)

    client = GatewayClient(server)
    with BusyClient(server):
        backup = fyke.start("backup", "b.rdb")
        while backup.poll() is None:
            json_of(client.post("/multi-exec", [["INCR", "key1"], ["DECR", "key20000"]]))
    assert outcome_of(backup) == (0, "saved 20002 keys in b.rdb\n", "")
    assert stat.S_IMODE((tmp_path / "b.rdb").stat().st_mode) == 0o600
    assert {path.name for path in tmp_path.iterdir()} == {data.name, "b.rdb"}

    call_directly(data, "BGREWRITEAOF")
    call_directly(data, "FLUSHALL")
    server.stop()
    assert not server.complaints

    restored = fyke("restore", "b.rdb", "--data-dir", "new/data")
    assert restored == (0, "restored 20002 keys to new/data\n", "")
    for count in (1, 2):
        server = start(tmp_path / "new" / "data")
        assert sum(map(int, call(server, "MGET", "key1", "key20000"))) == 20001
        assert 0 < call(server, "TTL", "brief") <= 1000
        assert call(server, "INCR", "starts") == count
        server.stop()
        assert not server.complaints


def test_backup_pipes_into_restore(start, environment, data, tmp_path):
    server = start()
    call(server, "SET", "k", "v")
    data.rename(tmp_path / "renamed")
    variables = {**environment, "FYKE_DATA_DIR": str(data)}
    script = ["bash", "-c", 'set -o pipefail; "$0" backup - | "$0" restore -', BUILD / "fyke"]
    subprocess.run(script, env=variables, check=True, timeout=DEADLINE)
    assert call(start(), "GET", "k") == "v"


def test_backup_replaces_only_an_earlier_backup(start, fyke, data, tmp_path):
    server = start()
    (tmp_path / "notes").write_text("precious")
    (tmp_path / "link").symlink_to("notes")
    (aof,) = data.glob("appendonly*")
    before = contents(tmp_path)
    for target, cause in [
        ("notes", "is not an RDB file"),
        ("link", "not a regular file"),
        (data, "not a regular file"),
        (f"{data}/", "Is a directory"),
        ("absent/b.rdb", "No such file"),
        (data / "dump.rdb", "its own data"),
        (next(aof.glob("*.rdb"), aof), "its own data"),
    ]:
        outcome = fyke("backup", target)
        assert outcome.status == 1 and cause in outcome.err, target
    assert contents(tmp_path) == before

    assert fyke("backup", "b.rdb").out == "saved 0 keys in b.rdb\n"
    call(server, "SET", "k", "v")
    assert fyke("backup", "b.rdb").out == "saved 1 key in b.rdb\n"


@pytest.mark.parametrize("fault", ["Redis dies", "interrupt"])
def test_failed_backup_leaves_the_earlier_one(start, fyke, data, rdb, tmp_path, fault):
    server = start()
    before = rdb.read_bytes()
    call(server, "SET", "k", "v")
    call_directly(data, "CONFIG", "SET", "rdb-key-save-delay", 600 * 10**6)
    backup = fyke.start("backup", rdb)
    wait_until(lambda: children(redis_of(server)), "the snapshot to begin")
    if fault == "interrupt":
        backup.terminate()
        assert outcome_of(backup).status == -signal.SIGTERM
    else:
        os.kill(redis_of(server), signal.SIGKILL)
        assert outcome_of(backup)[::2] == (1, f"fyke: {LOST}\n")
    assert rdb.read_bytes() == before and not list(tmp_path.glob(".fyke*"))


def test_backup_goes_on_after_it_was_suspended(start, fyke, tmp_path):
    redis = redis_of(start())
    suspend(redis)
    try:
        backup = fyke.start("backup", "backup.rdb")
        wait_until(lambda: list(tmp_path.glob(".fyke*")) and state(backup.pid) == "S", "its read")
        suspend(backup.pid)
        backup.send_signal(signal.SIGCONT)
        wait_until(lambda: state(backup.pid) in "SZ", "it to go on")
    finally:
        os.kill(redis, signal.SIGCONT)
    assert outcome_of(backup).status == 0
    assert (tmp_path / "backup.rdb").stat().st_size > 0


@pytest.mark.soak
def test_backup_from_a_frozen_redis_fails_after_a_minute(start, fyke, tmp_path):
    redis = redis_of(start())
    suspend(redis)
    try:
        backup = fyke.start("backup", "backup.rdb")
        error = backup.communicate(timeout=90)[1]
    finally:
        os.kill(redis, signal.SIGCONT)
    assert backup.returncode == 1 and "Redis does not answer" in error
    assert not [*tmp_path.glob("backup.rdb"), *tmp_path.glob(".fyke*")]


def test_backup_of_another_redis_is_refused(gateway, fyke, tmp_path):
    outcome = fyke("backup", "b.rdb")
    assert outcome.status == 1 and "no private Redis" in outcome.err
    assert not list(tmp_path.iterdir())


def test_restore_replaces_data_only_if_asked_and_keeps_it(start, fyke, data, rdb, earlier):
    outcome = fyke("restore", rdb, "--data-dir", data)
    assert outcome.status == 1 and "give --replace" in outcome.err
    assert contents(data) == earlier

    for _ in range(2):
        outcome = fyke("restore", rdb, "--data-dir", data, "--replace")
        assert outcome.status == 0 and "the earlier data is kept in" in outcome.out
        server = start()
        assert call(server, "GET", "k") == "backup"
        call(server, "SET", "k", "changed")
        server.stop()
        assert not server.complaints
    kept = contents(data)
    for path, content in earlier.items():
        assert kept[Path(path.parts[0] + ".old", *path.parts[1:])] == content


def test_restore_never_touches_a_folder_in_use(start, fyke, data, rdb):
    server = start()
    call(server, "SET", "k", "live")
    before = contents(data)
    redis = redis_of(server)
    assert "is in use" in fyke("restore", rdb, "--data-dir", data, "--replace").err

    os.kill(redis, signal.SIGSTOP)
    server.signal(signal.SIGKILL)
    server.wait()
    try:
        assert "is in use" in fyke("restore", rdb, "--data-dir", data, "--replace").err
    finally:
        os.kill(redis, signal.SIGKILL)
    wait_until(lambda: not is_running(redis), "Redis to end")
    assert contents(data) == before


def test_restore_names_what_is_wrong_with_a_file_and_changes_nothing(fyke, data, rdb, earlier):
    good = rdb.read_bytes()
    digits = 4 if good.startswith(b"REDIS") else 3
    for content, cause in [
        (good[:-12], "is damaged: .*EOF"),
        (good.replace(b"backup", b"bacKup"), "is damaged: .*CRC"),
        (good[: 9 - digits] + b"999".zfill(digits) + good[9:], "is too new: .*999"),
        (b"\x1f\x8b" + good, "is not an RDB file"),
        (b"", "is not an RDB file"),
        (good + b"*1\r\n$4\r\nPING\r\n", "is an AOF"),
    ]:
        rdb.write_bytes(content)
        outcome = fyke("restore", rdb, "--data-dir", data, "--replace")
        assert outcome.status == 1 and re.search(f"{rdb} {cause}", outcome.err)
    assert "No such file" in fyke("restore", "absent", "--data-dir", data, "--replace").err
    assert fyke("restore", rdb).status == 2
    assert contents(data) == earlier


def test_restore_takes_a_file_with_bytes_after_its_end(start, fyke, data, rdb):
    rdb.write_bytes(rdb.read_bytes() + b"f" * 40)
    assert fyke("restore", rdb, "--data-dir", data).status == 0
    assert call(start(), "GET", "k") == "backup"


def test_restore_killed_at_any_step_loses_nothing(launch, environment, data, rdb, earlier):
    """strace kills it at each sync in turn, and one follows every change to the folder."""
    found = set()
    for step in range(1, 10):
        folder = shutil.copytree(data, data.with_name(f"step {step}"))
        strace = ["strace", "-o", os.devnull, "-e", f"inject=fsync:signal=KILL:when={step}"]
        restore = [BUILD / "fyke", "restore", rdb, "--data-dir", folder, "--replace"]
        variables = {**environment, "ASAN_OPTIONS": "detect_leaks=0"}
        status = subprocess.run(strace + restore, env=variables, timeout=DEADLINE).returncode
        assert set(earlier.values()) <= set(contents(folder).values())

        server = launch("fyke", "serve", "--listen", 0, "--workers", 1, "--data-dir", folder)
        if server.wait_for_log("listening on|data in both")[0] == "listening on":
            found.add(call_directly(folder, "GET", "k"))
            server.stop()
        else:
            assert server.wait() == 1
        if status == 0:
            break
    assert status == 0 and found == {b"earlier", b"backup"}


@pytest.mark.skipif(not IS_ROOT, reason="only root can give files away")
def test_root_restores_for_the_owner_of_the_folder(start, fyke, data, rdb):
    nobody = pwd.getpwnam("nobody")
    data.mkdir(0o700)
    os.chown(data, nobody.pw_uid, nobody.pw_gid)
    assert fyke("restore", rdb, "--data-dir", data).status == 0
    assert {path.stat().st_uid for path in data.iterdir()} == {nobody.pw_uid}
    assert call(start(env={"FYKE_USER": "nobody"}), "GET", "k") == "backup"
    assert fyke("backup", "b.rdb").status == 0


def failed_start(launch, data):
    server = launch("fyke", "serve", "--listen", 0, "--data-dir", data)
    assert server.wait() == 1
    return server.log


@pytest.mark.parametrize("restored", [False, True], ids=["new", "restored"])
def test_damaged_aof_gets_a_command_that_repairs_it(start, launch, fyke, data, rdb, restored):
    if restored:
        fyke("restore", rdb, "--data-dir", data)
    server = start()
    for key in ("before", "damaged", "after"):
        call(server, "SET", key, "v")
    server.stop()
    (aof,) = (path for path in data.rglob("*.aof") if b"damaged" in path.read_bytes())
    damaged = aof.read_bytes().replace(b"$7\r\ndamaged", b"?7\r\ndamaged")
    aof.write_bytes(damaged)

    (command,) = re.findall(r" error .* and run: (.*)", failed_start(launch, data))
    subprocess.run(command, shell=True, input=b"y\n", check=True, timeout=DEADLINE)
    assert call(start(), "MGET", "before", "after") == ["v", None]
    assert damaged in contents(data).values()


def test_damaged_snapshot_gets_the_command_for_a_restore(start, launch, fyke, data, rdb):
    fyke("restore", rdb, "--data-dir", data)
    start().stop()
    (aof,) = (path for path in data.rglob("*.aof") if b"backup" in path.read_bytes())
    aof.write_bytes(aof.read_bytes().replace(b"backup", b"bacKup"))

    command = re.findall(r" error .* and run: fyke (.*)", failed_start(launch, data))[0]
    subprocess.run(f"{BUILD}/fyke {command.replace('FILE', str(rdb), 1)}", shell=True, check=True)
    assert call(start(), "GET", "k") == "backup"
