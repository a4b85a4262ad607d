"""The Redis that `fyke serve` runs for itself when it is given none."""

import os
import re
import signal
import stat
from pathlib import Path

import pytest

from support import children, free_port, is_running, wait_until
from support.gateway import TOKEN, GatewayClient, error_of


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def start(serve, data):
    def start(folder=data):
        return serve("fyke", "serve", "--token", TOKEN, "--workers", 2, "--data-dir", folder)

    return start


def redis_of(server):
    (pid,) = set(children(server.pid)) - set(server.workers)
    return pid


def tcp_sockets_of(pid):
    tables = (Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [row for table in tables if table.exists() for row in table.read_text().splitlines()]
    descriptors = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    return descriptors & {f"socket:[{row.split()[9]}]" for row in rows}


def test_it_has_no_tcp_socket_and_its_folder_is_private(start, data):
    server = start()
    assert GatewayClient(server).call("PING") == "PONG"
    assert tcp_sockets_of(server.pid)
    assert not tcp_sockets_of(redis_of(server))
    assert stat.S_IMODE(data.stat().st_mode) == 0o700


@pytest.mark.parametrize("words", ["SWAPDB 0 1", "MIGRATE 127.0.0.1 0 absent 0 1"])
def test_script_cannot_do_what_the_gateway_refuses(start, words):
    command = ["EVAL", "return redis.call(unpack(ARGV))", 0, *words.split()]
    error = error_of(GatewayClient(start()).post("/", command), 400)
    assert re.search("can't run|no permissions", error)


def test_it_ends_when_fyke_ends(start):
    server = start()
    redis = redis_of(server)
    server.stop()
    assert not is_running(redis)


def test_ctrl_c_reaches_it_only_through_fyke(start):
    server = start()
    redis = redis_of(server)
    assert os.getpgid(redis) != os.getpgid(server.pid)
    os.killpg(server.pid, signal.SIGINT)
    assert server.wait() == 0
    assert not is_running(redis)


def test_acknowledged_writes_outlive_a_restart(start):
    for count in (1, 2, 3):
        server = start()
        assert GatewayClient(server).call("INCR", "n") == count
        server.stop()


def test_acknowledged_writes_outlive_a_killed_master_which_leaves_nothing_behind(start):
    for count in (1, 2, 3):
        server = start()
        client = GatewayClient(server)
        assert client.call("INCR", "n") == count
        client.connection.close()
        orphans = children(server.pid)
        server.signal(signal.SIGKILL)
        server.wait()
    wait_until(lambda: not any(map(is_running, orphans)), "the workers and Redis to end")


def test_it_is_started_again_with_its_data_if_it_dies(start):
    server = start()
    client = GatewayClient(server)
    client.call("SET", "k", "v")
    redis = redis_of(server)

    os.kill(redis, signal.SIGKILL)
    wait_until(lambda: not is_running(redis), "Redis to die")
    wait_until(lambda: client.get("/get/k").status == 200, "Redis to return")
    assert client.call("GET", "k") == "v"


def test_second_server_on_the_same_data_is_refused(start, launch, data):
    client = GatewayClient(start())
    client.call("SET", "k", "v")

    second = launch("fyke", "serve", "--listen", "127.0.0.1:0", "--data-dir", data)
    assert second.wait() == 1
    assert str(data) in second.log
    assert client.call("GET", "k") == "v"


def test_data_is_kept_in_the_state_folder_by_listen_address(serve, environment):
    def start(address):
        return serve("fyke", "serve", "--token", TOKEN, listen=address)

    first = start(f"127.0.0.1:{free_port()}")
    GatewayClient(first).call("SET", "k", "v")
    assert GatewayClient(start(f"127.0.0.1:{free_port()}")).call("GET", "k") is None
    first.stop()

    assert GatewayClient(start(first.address)).call("GET", "k") == "v"
    assert list(Path(environment["XDG_STATE_HOME"]).rglob("appendonly*"))


@pytest.mark.parametrize("name", ["it's \"my\" data", "long" * 40], ids=["quotes", "long"])
def test_any_folder_will_do(start, tmp_path, name):
    assert GatewayClient(start(tmp_path / name / "new")).call("SET", "k", "v") == "OK"


def test_relative_folder_is_found_from_the_working_folder(serve, tmp_path):
    server = serve("fyke", "serve", "--token", TOKEN, "--data-dir", "data", cwd=tmp_path)
    assert GatewayClient(server).call("SET", "k", "v") == "OK"
    assert list((tmp_path / "data").glob("appendonly*"))


def test_missing_redis_server_is_named(launch, tmp_path):
    server = launch("fyke", "serve", "--listen", "127.0.0.1:0", env={"PATH": str(tmp_path)})
    assert server.wait() == 1
    assert "redis-server" in server.log


def test_none_is_started_for_a_user_who_has_a_redis(gateway):
    assert children(gateway.pid) == gateway.workers
