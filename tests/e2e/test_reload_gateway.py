"""The gateway through reloads and scaling. Under root, it is also run as nobody."""

import os
import pwd
import selectors
import shutil
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import BUILD, DEADLINE, HttpConnection, children, format_request, wait_until
from support.accounts import ACCOUNTS, IS_ROOT, run_as
from support.gateway import TOKEN, GatewayClient, result_of

INCR = format_request("GET", "/incr/counter", None, {"Authorization": f"Bearer {TOKEN}"})


@pytest.fixture
def folder(cleanup):
    """One that any user may use, with a copy of fyke."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    path.chmod(0o777)
    shutil.copy(BUILD / "fyke", path)
    return path


@pytest.fixture(params=ACCOUNTS)
def start(request, serve, folder):
    state = str(folder / "state")

    def start(*arguments, **options):
        options.update(run_as(request.param), cwd=folder, env={"XDG_STATE_HOME": state})
        return serve(folder / "fyke", "serve", "--workers", 2, *arguments, **options)

    return start


class Incrementers:
    """Connections that each INCR without pause, and one thread that connects for every request."""

    def __init__(self, server, count):
        self.results = []
        self._address = server.address
        self._connections = [server.http() for _ in range(count)]
        self._rounds = dict.fromkeys(self._connections, 0)
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(2)

    def __enter__(self):
        self._jobs = [self._pool.submit(job) for job in (self._keep_alive, self._reconnect)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for job in self._jobs:
            job.result()

    def wait_for_everyone(self):
        before = dict(self._rounds)

        def all_were_answered():
            for job in self._jobs:
                assert not job.done(), job.result()
            return all(self._rounds[each] > count for each, count in before.items())

        wait_until(all_were_answered, "an answer on every connection")

    def _keep_alive(self):
        with selectors.DefaultSelector() as selector:
            for connection in self._connections:
                selector.register(connection.socket, selectors.EVENT_READ, connection)
                connection.send(INCR)
            while selector.get_map():
                ready = selector.select(DEADLINE)
                assert ready, "requests were left unanswered"
                for key, _ in ready:
                    self.results.append(result_of(key.data.response()))
                    self._rounds[key.data] += 1
                    if self._stop.is_set():
                        selector.unregister(key.fileobj)
                    else:
                        key.data.send(INCR)

    def _reconnect(self):
        while not self._stop.is_set():
            with HttpConnection(self._address) as connection:
                connection.send(INCR)
                self.results.append(result_of(connection.response()))


@pytest.mark.parametrize("reloads", [10, pytest.param(100, marks=pytest.mark.soak)])
def test_no_request_fails_or_runs_twice_and_no_socket_closes(start, redis, folder, reloads):
    server = start("--redis", redis.url, "--token", TOKEN)
    workers = 2
    with Incrementers(server, 256) as load:
        for number in range(reloads):
            if number == reloads // 2:
                os.replace(shutil.copy(BUILD / "fyke", folder / "newer"), folder / "fyke")
            load.wait_for_everyone()
            assert server.reload() == "finished"
            if number % 5 == 2:
                server.signal(signal.SIGTTIN if workers == 2 else signal.SIGTTOU)
                workers = 5 - workers
                server.wait_for_workers(workers)
        for pid in server.pid, *server.wait_for_workers(workers):
            assert os.readlink(f"/proc/{pid}/exe") == str(folder / "fyke")
        load.wait_for_everyone()

    assert sorted(load.results) == list(range(1, int(redis.call("GET", "counter")) + 1))
    assert server.log.count("scaling from") == reloads // 5
    assert not server.complaints


def redis_of(server):
    workers = server.wait_for_workers(2)
    (pid,) = set(children(server.pid)) - set(workers)
    return pid


def test_the_private_redis_and_the_token_carry_over(start, launch, folder):
    config = folder / "fyke.ini"
    config.write_text("listen = 0")
    server = start("--config", config, listen=None)
    (data,) = (folder / "state/fyke").iterdir()
    token = (data / "token").read_text().strip()
    client, redis = GatewayClient(server, token), redis_of(server)
    client.call("SET", "key", "value")

    (data / "token").unlink()
    config.write_text("listen = unix:socket")
    assert [server.reload(), server.reload()] == ["finished"] * 2
    assert redis_of(server) == redis
    assert client.call("GET", "key") == "value"
    assert list(data.parent.iterdir()) == [data]
    assert server.stdout.count("fyke is ready") == 1

    rival = launch("fyke", "--listen", 0, "--data-dir", data)
    assert rival.wait() == 1
    assert "another fyke keeps its data" in rival.log

    os.kill(redis, signal.SIGKILL)
    wait_until(lambda: client.get("/get/key").json() == {"result": "value"}, "Redis's return")


def credentials(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return [{int(word) for word in fields[name].split()} for name in ("Uid", "Gid", "Groups")]


needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can change its user")


@needs_root
def test_workers_and_redis_run_as_the_user_with_the_data_of_an_earlier_run(serve, tmp_path):
    arguments = ["fyke", "--token", TOKEN, "--workers", 2, "--data-dir", tmp_path / "data"]
    earlier = serve(*arguments)
    GatewayClient(earlier).call("SET", "key", 1)
    earlier.stop()

    (tmp_path / "fyke.ini").write_text("user = nobody")
    server = serve(*arguments, "--config", tmp_path / "fyke.ini")
    assert server.reload() == "finished"
    assert GatewayClient(server).call("INCR", "key") == 2
    nobody = pwd.getpwnam("nobody")
    for pid in redis_of(server), *server.workers:
        assert credentials(pid) == [{nobody.pw_uid}, {nobody.pw_gid}, {nobody.pw_gid}]

    (tmp_path / "fyke.ini").write_text("")
    assert server.reload() == "failed: a change of --user takes a restart"


@needs_root
def test_a_folder_with_other_files_is_not_given_away(launch, tmp_path):
    (tmp_path / "precious").touch()
    run = launch("fyke", "--listen", 0, "--user", "nobody", "--data-dir", tmp_path)
    assert run.wait() == 1
    assert "it holds other files" in run.log
    assert tmp_path.owner() == "root"


@pytest.mark.parametrize("user, message", [("no-such", "there is no user"), ("root", "only root")])
def test_a_user_that_cannot_be_had_is_refused(launch, folder, user, message):
    run = launch(folder / "fyke", "check", "--user", user, **run_as(ACCOUNTS[-1]))
    assert run.wait() == 2
    assert message in run.log
