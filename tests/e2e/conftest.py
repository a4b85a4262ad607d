"""Fixtures that start programs, and end them with the test."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("support")

from support import BUILD, RedisServer, Server  # noqa: E402 (must follow the registration)
from support.gateway import TOKEN, GatewayClient  # noqa: E402
from support.server import LISTENING  # noqa: E402


@pytest.fixture
def cleanup():
    """One stack for all that a test starts, so that it ends in the reverse order."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def environment(tmp_path_factory):
    """The user's environment without fyke's settings, and with folders for this test alone."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FYKE_")}
    state, runtime = (str(tmp_path_factory.mktemp(name)) for name in ("state", "runtime"))
    return {**inherited, "XDG_STATE_HOME": state, "XDG_RUNTIME_DIR": runtime}


@pytest.fixture
def launch(cleanup, environment, tmp_path_factory):
    """launch("fyke", "--help") runs a program of the build folder, and waits for nothing.

    `env` adds to the environment, and other keywords go to subprocess.Popen. Unless the test calls
    wait() or stop(), the program gets TERM when the test ends and must exit with status 0.
    """

    def launch(program, *arguments, env=None, **popen_options):
        command = [str(word) for word in (BUILD / program, *arguments)]
        variables = {**environment, **(env or {})}
        server = Server(command, tmp_path_factory.mktemp("run"), env=variables, **popen_options)
        cleanup.callback(lambda: print(f"--- {' '.join(command)}\n{server.log}"))
        cleanup.callback(server.finish)
        return server

    return launch


@pytest.fixture
def serve(launch):
    """serve("examples/echo", "--workers", 2) launches a server and waits until it listens.

    It listens on a free port, or on `listen`; listen=None adds no --listen at all.
    """

    def serve(program, *arguments, listen="127.0.0.1:0", **options):
        server = launch(program, *arguments, *(["--listen", listen] if listen else []), **options)
        server.wait_for_log(LISTENING)
        return server

    return serve


@pytest.fixture
def start_redis(cleanup, tmp_path_factory):
    """start_redis("--requirepass", "secret") starts a redis-server with those options."""

    def start_redis(*options):
        server = RedisServer(tmp_path_factory.mktemp("redis"), options)
        cleanup.callback(server.stop)
        server.start()
        return server

    return start_redis


@pytest.fixture
def redis(start_redis):
    """An empty redis-server."""
    return start_redis()


@pytest.fixture
def start_gateway(serve):
    """start_gateway(url, "--max-body", "1k") serves that Redis, with TOKEN.

    Unless told otherwise it has one worker, so that all its clients share one link to Redis.
    """

    def start_gateway(url, *arguments, workers=1):
        options = ["--redis", url, "--token", TOKEN, "--workers", workers]
        return serve("fyke", "serve", *options, *arguments)

    return start_gateway


@pytest.fixture
def gateway(start_gateway, redis):
    """A gateway in front of `redis`."""
    return start_gateway(redis.url)


@pytest.fixture
def client(gateway):
    """A connection to `gateway`."""
    return GatewayClient(gateway)
