"""Settings that would choose a default by accident, or that could never work as they are typed."""

import os
import pty
import re
import subprocess

import pytest

from support import BUILD, DEADLINE, wait_until
from support.gateway import TOKEN, GatewayClient


@pytest.fixture
def refused(launch):
    def refused(*arguments, **options):
        run = launch("fyke", "check", *arguments, **options)
        assert run.wait() == 2
        return run.log

    return refused


@pytest.mark.parametrize(
    "name", "REDIS REDIS_FILE TOKEN TOKEN_FILE DATA_DIR CONFIG LISTEN USER TLS_CERT".split()
)
@pytest.mark.parametrize("value", ["", " \r"])
def test_empty_variable_does_not_choose_a_default_that_matters(refused, name, value):
    assert f"FYKE_{name} is empty" in refused(env={f"FYKE_{name}": value})


def test_empty_variable_passes_where_it_chooses_nothing(serve, redis, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "fyke.conf").write_text(f"redis = {redis.url}")
    empty = {f"FYKE_{name}": "" for name in "REDIS TOKEN LISTEN ADMIN CORS WORKERS".split()}
    files = {"FYKE_TOKEN_FILE": f"{tmp_path}/token", "FYKE_CONFIG": f"{tmp_path}/fyke.conf"}
    assert GatewayClient(serve("fyke", "serve", env={**empty, **files})).call("PING") == "PONG"


@pytest.mark.parametrize(
    "name, nearest",
    [
        ("FYKE_REDIS_URL", "FYKE_REDIS"),
        ("FYKE_REDIS_HOST", "FYKE_REDIS"),
        ("FYKE_REDIS_PORT", "FYKE_REDIS_CERT"),
        ("FYKE_AUTH_TOKEN", "FYKE_TOKEN"),
        ("FYKE_TOKN", "FYKE_TOKEN"),
        ("FYKE_DATA-DIR", "FYKE_DATA_DIR"),
        ("fyke_redis", "FYKE_REDIS"),
    ],
)
def test_unknown_variable_is_named_with_the_nearest(refused, name, nearest):
    log = refused(env={name: "hush"})
    assert f"unknown variable {name}; the nearest is {nearest}\n" in log and "hush" not in log


def test_variables_of_kubernetes_and_docker_links_pass(launch):
    variables = {"FYKE_VERSION": "1.0", "FYKE_TRACE_LEAKS": "1"}
    for service in ("FYKE", "FYKE_REDIS"):
        variables |= {
            f"{service}_SERVICE_HOST": "127.0.0.1",
            f"{service}_SERVICE_PORT": "80",
            f"{service}_SERVICE_PORT_HTTP": "80",
            f"{service}_PORT": "tcp://127.0.0.1:80",
            f"{service}_PORT_80_TCP": "tcp://127.0.0.1:80",
            f"{service}_PORT_80_TCP_ADDR": "127.0.0.1",
            f"{service}_PORT_53_UDP_PROTO": "udp",
            f"{service}_NAME": "/web/fyke",
            f"{service}_ENV_FYKE_TOKEN": "theirs",
        }
    assert launch("fyke", "check", env=variables).wait() == 0


def test_another_program_refuses_only_slips_of_its_own_variables(launch):
    assert launch("examples/hello", "--check", env={"FYKE_TOKEN": TOKEN}).wait() == 0
    run = launch("examples/hello", "--check", env={"FYKE_WORKER": "2"})
    assert run.wait() == 2 and "the nearest is FYKE_WORKERS" in run.log


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--token", "--redis=unix:hush"], "--token needs a value"),
        (["--data-dir", "--access-log"], "--data-dir needs a value"),
        (["--token", "${TOKEN}"], "nothing has expanded"),
        (["--token", "$(TOKEN)"], "nothing has expanded"),
        (["--token hush"], "--token and its value must be two arguments"),
        (["FYKE_TOKEN=hush"], "unexpected argument 'FYKE_TOKEN=...'"),
        (["--listen", "redis://db/?password=hush"], "--listen: expected"),
        (["--listen", "redis://db/?password=a@hush"], "--listen: expected"),
        (["--redis-file", "redis://db?password=hush"], "No such file"),
    ],
)
def test_mistaken_argument_is_named_without_its_secret(refused, arguments, message):
    log = refused(*arguments)
    assert message in log and "hush" not in log


@pytest.mark.parametrize("word", ["serve --token hush", "redis://:hush@db"])
def test_unknown_command_is_named_without_its_secret(launch, word):
    run = launch("fyke", word)
    assert run.wait() == 2 and "unknown command" in run.log and "hush" not in run.log


@pytest.mark.parametrize("key", ["token", "data-dir", "[token a]\nrole = full\ntoken"])
@pytest.mark.parametrize("rest", ["", ' ""', " # fill this in", "\t; later"])
def test_key_without_a_value_is_refused(refused, tmp_path, key, rest):
    (tmp_path / "fyke.conf").write_text(f"{key} ={rest}\n")
    assert f"{key.split()[-1]}: expected" in refused("--config", tmp_path / "fyke.conf")


@pytest.mark.parametrize("text", ["", "read-only-token = #hash-first-token\n"])
def test_unusual_file_opens(launch, tmp_path, text):
    (tmp_path / "fyke.conf").write_text(text)
    assert launch("fyke", "check", "--config", tmp_path / "fyke.conf").wait() == 0


@pytest.mark.parametrize("folder", ["~/data", "${DATA}/fyke", '"/data"'])
def test_unexpanded_data_folder_is_not_made(launch, tmp_path, folder):
    run = launch("fyke", "check", env={"FYKE_DATA_DIR": folder}, cwd=tmp_path)
    assert run.wait() == 1 and "no shell has expanded" in run.log


def test_start_logs_each_redis_without_its_password(serve, start_redis, tmp_path):
    redis = start_redis("--requirepass", "hush")
    place = redis.url.removeprefix("redis://")
    (tmp_path / "fyke.conf").write_text(
        f"redis = redis://:hush@{place}\n"
        f"[token b]\ntoken = b\nrole = full\nredis = {redis.url}?db=2&password=hush\n"
    )
    server = serve("fyke", "serve", "--config", tmp_path / "fyke.conf")
    assert f"using Redis at {place}\n" in server.log
    assert f"using Redis at {place}/2 for [token b]\n" in server.log
    assert "hush" not in server.log


def test_start_logs_the_private_redis_by_its_real_path(serve, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    server = serve("fyke", "serve", "--data-dir", "link", cwd=tmp_path)
    assert f"using a private Redis, with its data in {tmp_path}/real\n" in server.log
    assert "/proc/" not in server.log


def test_terminal_is_shown_the_generated_token(cleanup, environment, redis, tmp_path):
    reader, terminal = pty.openpty()
    for fd in (reader, terminal):
        cleanup.callback(os.close, fd)
    os.set_blocking(reader, False)
    options = ["--listen", "127.0.0.1:0", "--redis", redis.url, "--data-dir", tmp_path]
    server = subprocess.Popen([BUILD / "fyke", "serve", *options], stdout=terminal, env=environment)
    cleanup.callback(server.wait, DEADLINE)
    cleanup.callback(server.terminate)

    shown = bytearray()

    def curl_line():
        try:
            shown.extend(os.read(reader, 4096))
        except BlockingIOError:
            pass
        return re.search(r"curl .*/ping", shown.decode())

    assert (line := wait_until(curl_line, "the banner")[0])
    assert f"'Authorization: Bearer {(tmp_path / 'token').read_text().strip()}'" in line


def test_curl_line_reads_the_token_from_any_folder(serve, redis, tmp_path):
    folder = tmp_path / "it's \"$(my)\" `data`"
    server = serve("fyke", "serve", "--redis", redis.url, "--data-dir", folder)
    line = wait_until(lambda: re.search(r"curl .*/ping", server.stdout), "the banner")[0]
    assert (folder / "token").read_text().strip() not in server.stdout + server.log
    output = subprocess.check_output(["sh", "-c", line], env={"PATH": os.environ["PATH"]})
    assert output == b'{"result":"PONG"}'


ORIGINS = {
    "https://a.example:443": "https://a.example",
    "http://b.example:80/": "http://b.example",
    "HTTPS://C.Example/": "https://c.example",
    "https://d.example:80": "https://d.example:80",
    "http://localhost:03000": "http://localhost:3000",
    "http://[0:0:0:0:0:0:0:1]:80": "http://[::1]",
    "http://127.1": "http://127.0.0.1",
    "capacitor://localhost": "capacitor://localhost",
}


@pytest.mark.parametrize("source", ["flag", "variable", "file"])
def test_origin_is_mended_to_what_browsers_send(serve, redis, tmp_path, source):
    (tmp_path / "fyke.conf").write_text("cors = " + ", ".join(ORIGINS))
    arguments = {
        "flag": [f"--cors={typed}" for typed in ORIGINS],
        "file": ["--config", tmp_path / "fyke.conf"],
    }.get(source, [])
    variables = {"FYKE_CORS": ",".join(ORIGINS)} if source == "variable" else {}
    server = serve("fyke", "--redis", redis.url, "--token", TOKEN, *arguments, env=variables)

    def allowed(origin):
        headers = GatewayClient(server).get("/ping", {"Origin": origin}).headers
        return headers.get("access-control-allow-origin")

    assert [allowed(origin) for origin in ORIGINS.values()] == list(ORIGINS.values())
    assert allowed("https://d.example") is None


@pytest.mark.parametrize(
    "origin, message",
    [
        ("https://a.example,b.example", "repeat the flag"),
        ("https://*.example", "each origin in full"),
        ("https://a.example?x", "no user, path or query"),
        ("https://ann@a.example", "no user, path or query"),
        ("https://a.example:70000", "port from 1 to 65535"),
        ("https://a.example:", "port from 1 to 65535"),
        ("https://bücher.example", "xn--"),
        ("wss://a.example", "origin of the page"),
        ('"https://a.example"', "an origin such as"),
        ("://a.example", "an origin such as"),
        ("http://[", "an origin such as"),
    ],
)
def test_origin_that_no_browser_sends_is_named(refused, origin, message):
    log = refused("--cors", origin)
    assert "--cors: expected" in log and message in log


def test_pointers_taken_before_serving_stay_valid(serve):
    program = "tests/e2e/programs/early_pointers"
    server = serve(program, "--workers=1", env={"GREETING": "hello"})
    wait_until(lambda: server.stdout, "its output")
    assert server.stdout == f"<{BUILD / program}> <--workers=1> <hello>\n"
