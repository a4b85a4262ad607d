"""Secrets in files, and the places where they must not show."""

import codecs
from pathlib import Path

import pytest

from support.gateway import GatewayClient
from support.processes import children
from support.reloadable import RELOADABLE, ask


def admits(server, token):
    return GatewayClient(server, token).get("/ping").status == 200


@pytest.fixture
def refused(launch):
    def refused(*arguments, **options):
        run = launch("fyke", "check", *arguments, **options)
        assert run.wait() == 2
        return run.log

    return refused


def test_every_secret_comes_from_a_file_and_is_read_again(serve, start_redis, tmp_path):
    redis = start_redis("--requirepass", "hush-0")
    url = redis.url.replace("://", "://:hush-0@")
    (tmp_path / "url").write_text(f"{url}\n")
    (tmp_path / "full").write_bytes(codecs.BOM_UTF8 + b"hush-1\r\n")
    (tmp_path / "reader").write_text("hush-2")
    (tmp_path / "more").write_text("\n  hush-3 \n\n")
    (tmp_path / "fyke.conf").write_text(
        "redis-file = url\n[token more]\ntoken-file = more\nredis-file = url\nrole = full\n"
    )
    server = serve(
        *("fyke", "--config", tmp_path / "fyke.conf", "--token-file", tmp_path / "full"),
        *("--workers", 1, "--log-level", "debug"),
        env={"FYKE_READ_ONLY_TOKEN_FILE": str(tmp_path / "reader"), "FYKE_TOKEN": "outranked"},
    )
    assert all(admits(server, f"hush-{number}") for number in (1, 2, 3))
    assert not admits(server, "outranked")

    (tmp_path / "full").write_text("hush-4\n")
    assert server.reload() == "finished"
    assert admits(server, "hush-4") and not admits(server, "hush-1")

    (tmp_path / "full").unlink()
    assert "full: No such file" in server.reload()
    assert admits(server, "hush-4")
    assert "hush" not in server.log + server.stdout


@pytest.mark.parametrize(
    "content, message",
    [
        (b" \r\n", "the file is empty"),
        ("hush".encode("utf-16"), "save it as UTF-8"),
        (b"hush\nhush\n", "expected one line of text"),
    ],
)
def test_a_bad_file_is_refused_without_being_shown(refused, tmp_path, content, message):
    (tmp_path / "token").write_bytes(content)
    log = refused("--token-file", tmp_path / "token")
    assert "--token-file" in log and message in log and "hush" not in log


def test_one_source_cannot_give_both_a_secret_and_its_file(refused, tmp_path):
    path = tmp_path / "token"
    path.write_text("a")
    (tmp_path / "fyke.conf").write_text("token-file = token\ntoken = b\n")
    assert "choose one" in refused("--token", "b", "--token-file", path)
    assert "choose one" in refused(env={"FYKE_TOKEN": "b", "FYKE_TOKEN_FILE": str(path)})
    assert ":2: token: token-file is set too" in refused("--config", tmp_path / "fyke.conf")


def test_no_process_shows_a_secret(serve):
    variables = {"FYKE_READ_ONLY_TOKEN": "hush-2"}
    server = serve("fyke", "--token=hush-1", "--workers", 1, env=variables)
    for _ in range(2):
        server.wait_for_workers(1)
        processes = [server.pid, *children(server.pid)]
        assert len(processes) == 3
        for pid in processes:
            for name in ("cmdline", "environ"):
                assert b"hush" not in Path(f"/proc/{pid}/{name}").read_bytes()
        assert server.reload() == "finished"
    assert admits(server, "hush-1") and admits(server, "hush-2")


def test_the_private_redis_inherits_no_secret(launch, tmp_path):
    """Redis overwrites its environment with its title, so a stand-in tells what it got."""
    (tmp_path / "redis-server").write_text(f"#!/bin/sh\necho $OTHER $FYKE_TOKEN >{tmp_path}/seen")
    (tmp_path / "redis-server").chmod(0o755)
    variables = {"FYKE_TOKEN": "hush", "PATH": str(tmp_path), "OTHER": "kept"}
    assert launch("fyke", "serve", "--listen", 0, env=variables).wait() == 1
    assert (tmp_path / "seen").read_text() == "kept\n"


@pytest.mark.parametrize("failure", ["fail = worker", "pid-file = no/such/folder"])
def test_an_undone_reload_has_the_former_secrets_without_their_files(serve, tmp_path, failure):
    config, secret, key = (tmp_path / name for name in ("a.ini", "secret", "key"))
    config.write_text("secret-file = secret\n[guest ann]\nkey-file = key")
    secret.write_text("first")
    key.write_text("second")
    server = serve(RELOADABLE, "--config", config, "--workers", 1)

    secret.unlink()
    key.write_text("changed")
    config.write_text(failure)
    for _ in range(2):
        assert server.reload() != "finished"
        assert ask(server.connect()).word == "plain"
    server.stop()
    assert server.stdout.count("secret <first>") == server.stdout.count("<ann> <second>") == 3


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--token", "two", "hush"], "quote it"),
        (["redis://:hush@db"], "unexpected argument '@db'"),
        (["--redis-file", "redis://ann:hush@db"], "No such file"),
        (["--listen", "redis://:hush@db"], "--listen: expected"),
        (["--redis", "unix:redis.sock?secret=hush"], "'secret' option"),
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(refused, arguments, message):
    log = refused(*arguments)
    assert message in log and "hush" not in log
