"""Programs that were written for release 0.1.0 work, and a running 0.1.0 takes a new binary.

The release's sources come from this repository's history.
"""

import asyncio
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import websockets
from test_reload_gateway import Incrementers

from support import BUILD, ROOT, format_request, is_running, wait_until
from support.gateway import TOKEN, GatewayClient, result_of, subscribed
from support.private_redis import redis_of
from support.sharing import Client
from support.tls import HttpsConnection, make_identity, trusting

pytestmark = pytest.mark.plain

RELEASE = "b6becf4"
CC = [*shlex.split(os.environ.get("CC", "cc")), "-Wall", "-Wextra", "-Werror"]
CC += ["-Wno-unused", "-Wno-unused-parameter", "-Wno-missing-field-initializers"]
CC += [f"-I{ROOT}/lib/include"]
DEPENDENCIES = "hiredis libssl libcrypto inih libbsd zlib libnghttp2 libsodium liburing".split()

# What the manual's fragments leave to the reader.
CONTEXT = """
#include <assert.h>
#include <stdatomic.h>
#define assert_true assert
#define assert_int_equal(left, right) assert((left) == (right))
extern fk_ctx *ctx;
extern fk_loop *loop;
extern fk_tls *tls;
extern fk_embedded *channel;
extern fk_bytes frame, name, result, room, value;
extern const fk_ws_message *message;
extern const fk_handler my_handler, calls, greeter, fetch;
extern struct session { fk_bytes name, user; int replies_owed; } *state;
extern struct { fk_ref ref; uint64_t id; } *job;
extern struct { _Atomic fk_export_id latest; } *region;
extern void *cursor;
struct upstream { const char *address; fk_time timeout; } *add_upstream(void *, const char *);
void send_next_page(fk_ctx *, int);
"""
CONTEXT_OF_PAGE = {
    "codecs.md": """
        static ssize_t read_rows(void *rows, char *out, size_t size) { return 0; }
        static void close_rows(void *rows, int err) {}
    """,
    "migration.md": "void echo_read(fk_ctx *, fk_msg);",
    "pipeline.md": "extern fk_bytes page;",
    "redis-client.md": "extern const char *page;",
    "websocket.md": "extern const fk_handler echo;",
}
FILE_SCOPE = re.compile(
    r"^(?:#.*|static [^\n]*(?:,\n.*)*;.*|(?:static|int main).*\n(?:.*\n)*?\};?)$", re.MULTILINE
)


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def without_make(**variables):
    """The environment, without what `make test` has put there."""
    names = "MAKEFLAGS", "MAKELEVEL", "MFLAGS", "BUILD", "CFLAGS", "WERROR", "PYTEST_ADDOPTS"
    return {**{name: os.environ[name] for name in os.environ.keys() - names}, **variables}


def link(source, program, **options):
    """Against today's library. web-chat has the assembler include a file from its folder."""
    libraries = run("pkg-config", "--libs", *DEPENDENCIES).split()
    archives = BUILD / "libfyke-redis.a", BUILD / "libfyke.a"
    run(*CC, source, "-fno-lto", *archives, *libraries, "-o", program, cwd=source.parent, **options)
    return program


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-c", "safe.directory=*", "archive", RELEASE]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"this copy has no history that goes back to {RELEASE}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def rebuilt(sources):
    """A build folder with the release's examples on today's library."""
    (sources / "rebuilt/examples").mkdir(parents=True)
    for source in sources.glob("docs/examples/*.c"):
        link(source, sources / "rebuilt/examples" / source.stem)
    return sources / "rebuilt"


@pytest.fixture(scope="module")
def released(sources):
    """The release's own build folder."""
    goals = ["build/fyke", *(f"build/examples/{name}" for name in ("hello", "chat", "ws-echo"))]
    run("make", "AUTO_INSTALL=no", "CFLAGS=-O0", *goals, cwd=sources, env=without_make())
    return sources / "build"


def test_every_public_name_is_still_there(sources):
    def names(root):
        headers = "".join(path.read_text() for path in root.glob("lib/include/fyke/*.h"))
        return set(re.findall(r"\b(?:fk|FK|on)_[a-zA-Z]\w*", headers))

    assert len(names(sources)) > 400
    assert names(sources) - names(ROOT) == set()


def test_the_examples_compile(sources):
    examples = list(sources.glob("docs/examples/*.c"))
    assert len(examples) == 11
    run(*CC, "-fsyntax-only", *examples)


def test_the_programs_of_the_manual_compile(sources, tmp_path):
    """The guide's are among the examples."""
    headers = sorted(path.name for path in sources.glob("lib/include/fyke/*.h"))
    includes = "".join(f"#include <fyke/{name}>\n" for name in headers)
    for page in {sources / "README.md", *sources.glob("docs/*.md")} - {sources / "docs/guide.md"}:
        blocks = re.findall(r"^```c\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
        for number, block in enumerate(blocks):
            context = includes + CONTEXT + CONTEXT_OF_PAGE.get(page.name, "")
            definitions, statements = FILE_SCOPE.findall(block), FILE_SCOPE.sub("", block)
            if re.search(r"fk_handler echo\b", block):
                context = context.replace("extern const fk_handler echo;", "")
            lines = [context, *definitions, "void fragment(void) {", statements, ";}"]
            (tmp_path / f"{page.stem}-{number}.c").write_text("\n".join(lines))

    fragments = list(tmp_path.iterdir())
    assert len(fragments) == 25
    run(*CC, "-fsyntax-only", *fragments)
    run(link(tmp_path / "loop-0.c", tmp_path / "loop"))


@pytest.mark.soak
def test_the_examples_pass_the_tests_that_they_were_released_with(sources, rebuilt):
    topics = "guide example_chat example_proxy example_rpc example_web_chat hits http websocket"
    files = [f"tests/e2e/test_{topic}.py" for topic in topics.split()]
    # One case waits for a reload to close a TLS connection, which today's library moves.
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not so_does_a_reload_under_tls"]
    run(*command, *files, cwd=sources, env=without_make(BUILD=str(rebuilt)))


@pytest.mark.soak
def test_the_release_takes_the_files_that_stand_for_its_own(released):
    tests = ROOT / "tests/e2e/test_release_files.py"
    run(sys.executable, "-m", "pytest", "-q", tests, env=without_make(BUILD=str(released)))


class Installation:
    """A program in a folder, which is replaced as a package manager would."""

    def __init__(self, folder):
        self.path = folder / "program"

    def put(self, program):
        os.replace(shutil.copy(program, f"{self.path}.new"), self.path)
        return self.path

    def assert_is_run_by(self, server):
        for pid in server.pid, *server.workers:
            assert Path(f"/proc/{pid}/exe").samefile(self.path)


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path)


def wait_for_exit(pids, meanwhile=lambda: None):
    wait_until(lambda: meanwhile() or not any(map(is_running, pids)), "the old workers to exit")


@pytest.mark.thorough
@pytest.mark.parametrize("is_private", [False, True], ids=["own Redis", "private Redis"])
def test_the_gateway_upgrades_by_the_steps_of_the_changelog(
    released, installation, serve, launch, redis, tmp_path, is_private
):
    page = "https://page.example"
    settings = ["--token", TOKEN, "--workers", 2, "--cors", page]
    settings += ["--data-dir", tmp_path / "data"] if is_private else ["--redis", redis.url]
    server = serve(installation.put(released / "fyke"), "serve", *settings)
    old = server.wait_for_workers(2)
    private_redis = is_private and redis_of(server)

    client, blocked, unfinished = (GatewayClient(server) for _ in range(3))
    stream = subscribed(server, "news")
    blocked.connection.send(blocked.format("GET", "/blpop/list/0", None, {"Origin": page}))
    request = unfinished.format("POST", "/", b'["ECHO", "whole"]')
    unfinished.connection.send(request[:-5])

    with Incrementers(server, 32) as load:
        load.wait_for_everyone()
        program = installation.put(BUILD / "fyke")
        assert launch(program, "check", *settings).wait() == 0
        assert launch(program, "reload", "--pid", server.pid).wait() == 0
        wait_for_exit(old)
        installation.assert_is_run_by(server)
        load.wait_for_everyone()
    assert sorted(load.results) == list(range(1, int(client.call("GET", "counter")) + 1))

    unfinished.connection.send(request[-5:])
    assert result_of(unfinished.connection.response()) == "whole"
    client.call("RPUSH", "list", "item")
    popped = blocked.connection.response()
    assert result_of(popped) == ["list", "item"]
    assert popped.headers["access-control-allow-origin"] == page
    assert stream.next().startswith("error,news,")
    wait_until(lambda: client.call("PUBLISH", "news", "later"), "the stream's subscription")
    assert stream.next() == "message,news,later"

    assert server.reload() == "finished"
    assert client.get("/ping", {"Origin": page}).headers["access-control-allow-origin"] == page
    assert client.call("PUBLISH", "news", "again") and stream.next() == "message,news,again"
    assert not is_private or redis_of(server) == private_redis
    assert not server.complaints


@pytest.mark.thorough
def test_a_setting_that_the_new_gateway_refuses_leaves_the_old_one_serving(
    released, installation, serve, redis
):
    settings = ["--token", TOKEN, "--workers", 2, "--redis", redis.url]
    server = serve(installation.put(released / "fyke"), *settings, "--allow", "CONFGI GET")
    old = server.wait_for_workers(2)
    with Incrementers(server, 8) as load:
        installation.put(BUILD / "fyke")
        assert server.reload().startswith("failed")
        load.wait_for_everyone()
    assert "CONFGI" in server.log
    assert server.workers == old


@pytest.fixture(params=["rebuilt", "today's"])
def new_examples(request, rebuilt):
    return (rebuilt if request.param == "rebuilt" else BUILD) / "examples"


@pytest.mark.thorough
def test_hello_keeps_its_connections_and_can_go_back(released, new_examples, installation, serve):
    server = serve(installation.put(released / "examples/hello"), "--workers", 2)
    idle, unfinished = server.http(), server.http()
    request = format_request("POST", "/", b"whole")

    for program in new_examples / "hello", released / "examples/hello":
        old = server.wait_for_workers(2)
        for connection in idle, unfinished:
            assert connection.request("GET", "/").body == b"Hello, World!"
        unfinished.send(request[:-2])
        installation.put(program)
        assert server.reload() == "finished"
        if program.parent == new_examples:
            wait_for_exit(old)
            assert idle.request("GET", "/").body == b"Hello, World!"
        unfinished.send(request[-2:])
        assert unfinished.response().body == b"whole"
        wait_for_exit(old)
        installation.assert_is_run_by(server)
        assert server.http().request("GET", "/").body == b"Hello, World!"


@pytest.mark.thorough
def test_a_request_over_tls_is_answered_by_the_old_worker(released, installation, serve, tmp_path):
    authority = make_identity(tmp_path, "authority")
    identity = make_identity(tmp_path, "server", authority)
    server = serve(installation.put(released / "examples/hello"), "--workers", 1, *identity.options)
    old = server.wait_for_workers(1)
    request = format_request("POST", "/", b"whole")
    with HttpsConnection(server.address, trusting(authority)) as connection:
        connection.send(request[:-2])
        installation.put(BUILD / "examples/hello")
        assert server.reload() == "finished"
        connection.send(request[-2:])
        assert connection.response().body == b"whole"
    wait_for_exit(old)
    with HttpsConnection(server.address, trusting(authority)) as connection:
        assert connection.request("GET", "/").status == 200


@pytest.mark.thorough
def test_every_guest_of_chat_hears_every_line(released, new_examples, installation, serve):
    server = serve(installation.put(released / "examples/chat"), "--workers", 3)
    old = server.wait_for_workers(3)
    guests = [Client(server.connect()) for _ in range(6)]
    assert all(guest.hear().startswith("Welcome") for guest in guests)

    def all_speak():
        for number, speaker in enumerate(guests):
            speaker.tell(f"this is {number}")
            assert {guest.hear() for guest in guests} == {f"this is {number}"}

    installation.put(new_examples / "chat")
    server.signal(signal.SIGHUP)
    wait_for_exit(old, all_speak)
    all_speak()
    installation.assert_is_run_by(server)
    assert not server.complaints


@pytest.mark.thorough
def test_a_websocket_stays_open(released, new_examples, installation, serve):
    server = serve(installation.put(released / "examples/ws-echo"), "--workers", 1)
    old = server.wait_for_workers(1)

    async def fragments():
        yield "before, "
        installation.put(new_examples / "ws-echo")
        assert server.reload() == "finished"
        wait_for_exit(old)
        yield "after"

    async def talk():
        async with websockets.connect(f"ws://{server.address}/", ping_interval=None) as socket:
            await socket.send(fragments())
            return await socket.recv()

    assert asyncio.run(talk()) == "before, after"
    installation.assert_is_run_by(server)
