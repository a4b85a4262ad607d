"""What `fyke serve` tells its user at the start, its token, and the options that stop it."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from support import DEADLINE, children, free_port
from support.gateway import TOKEN, GatewayClient, error_of
from support.processes import command_line


def printed_curl_line(server):
    return re.search(r"curl .*", server.stdout)[0]


def printed_token(server):
    return Path(re.search(r"Token +in (.*)", server.stdout)[1]).read_text().strip()


def paste_into_a_shell(line, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    output = subprocess.check_output(["sh", "-c", line], env=environment, timeout=DEADLINE)
    return json.loads(output)


def files_that_hold(text, folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


def test_start_prints_the_url_the_tokens_file_and_a_curl_line_that_works(serve):
    server = serve("fyke", "serve")
    line, token = printed_curl_line(server), printed_token(server)
    assert f"http://{server.address}" in server.stdout.replace(line, "")
    assert list(paste_into_a_shell(line)) == ["result"]
    assert token not in server.stdout + server.log


def test_curl_line_works_for_a_unix_socket(serve, redis, tmp_path_factory):
    path = tmp_path_factory.mktemp("socket") / "it's here"
    server = serve("fyke", "serve", "--redis", redis.url, listen=f"unix:{path}")
    assert list(paste_into_a_shell(printed_curl_line(server))) == ["result"]


def test_generated_token_is_kept_privately_and_outlives_a_restart(serve, redis, environment):
    address = f"127.0.0.1:{free_port()}"
    first = serve("fyke", "serve", "--redis", redis.url, listen=address)
    token = printed_token(first)
    first.stop()

    (kept,) = files_that_hold(token, environment["XDG_STATE_HOME"])
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    second = serve("fyke", "serve", "--redis", redis.url, listen=address)
    assert printed_token(second) == token
    assert GatewayClient(second, token).call("PING") == "PONG"


def test_each_server_generates_its_own_long_token(serve, redis):
    addresses = (f"127.0.0.1:{free_port()}" for _ in range(2))
    one, other = (serve("fyke", "serve", "--redis", redis.url, listen=a) for a in addresses)
    assert len(printed_token(one)) >= 22  # 128 bits, in base64
    error_of(GatewayClient(one, printed_token(other)).get("/ping"), 401)


@pytest.mark.parametrize(
    "arguments, variables", [(["--token", TOKEN], {}), ([], {"FYKE_TOKEN": TOKEN})]
)
def test_given_token_is_never_shown_or_stored(serve, environment, arguments, variables):
    server = serve("fyke", "serve", "--log-level", "debug", *arguments, env=variables)
    assert GatewayClient(server).call("PING") == "PONG"
    assert server.http().request("GET", f"/ping?_token={TOKEN}").status == 200
    assert server.http().request("GET", f"/ping?_token={TOKEN}x").status == 401

    titles = [command_line(pid) for pid in (server.pid, *children(server.pid))]
    server.stop()
    assert TOKEN not in "\n".join([server.stdout, server.log, *titles])
    assert not files_that_hold(TOKEN, environment["XDG_STATE_HOME"])


def refusal_of(launch, *arguments):
    """The message with which the start fails."""
    server = launch("fyke", "serve", "--listen", "127.0.0.1:0", *arguments)
    assert server.wait() in (1, 2)
    assert not server.addresses
    return server.log


@pytest.mark.parametrize(
    "option, value",
    [
        ("--token", ""),
        ("--token", "hidden\n"),
        ("--allow", "select"),
        ("--allow", "CLIENT LIST"),
        ("--cors", "https://example.com/app"),
        ("--cors", "example.com"),
        ("--redis-timeout", "soon"),
        ("--max-body", "-1"),
        ("--redis", "http://:hidden@127.0.0.1:0"),
        ("--redis", "redis://:hidden@127.0.0.1:99999"),
        ("--redis", "redis://:hidden@127.0.0.1:0/first"),
    ],
)
def test_bad_value_stops_the_start_and_names_its_option(launch, option, value):
    message = refusal_of(launch, option, value)
    assert option in message and "hidden" not in message


def test_data_folder_that_cannot_be_made_is_named(launch, tmp_path):
    (tmp_path / "file").touch()
    assert str(tmp_path / "file") in refusal_of(launch, "--data-dir", tmp_path / "file" / "data")


def test_help_lists_the_options_of_the_gateway(launch):
    run = launch("fyke", "serve", "--help")
    assert run.wait() == 0
    for option in ("--listen", "--redis", "--token", "--redis-timeout", "--max-body", "--data-dir"):
        assert f"{option} " in run.stdout
