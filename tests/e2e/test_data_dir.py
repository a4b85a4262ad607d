"""The data folder under `fyke check`, `fyke status` and --user, and the check of --allow."""

import os

import pytest

from support.gateway import TOKEN, GatewayClient


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "files, message",
    [
        ({"backup.rdb": b"REDIS0009"}, "not load backup.rdb"),
        ({"dump.rdb": b"text"}, "not an RDB file"),
        ({"dump.rdb": b"REDIS0009"}, None),
        ({"dump.rdb": b"REDIS0009", "appendonly.aof": b"*"}, None),
        (
            {"dump.rdb": b"REDIS0009", "appendonly.aof": b"*", "fyke.lock": b"no dump.rdb\n"},
            "has a new dump.rdb",
        ),
    ],
)
def test_check_refuses_the_data_that_a_start_would_and_changes_nothing(
    launch, tmp_path, files, message
):
    data = tmp_path / "data"
    data.mkdir()
    for name, content in files.items():
        (data / name).write_bytes(content)
    before = contents(data)

    run = launch("fyke", "check", "--data-dir", data)
    assert run.wait() == (1 if message else 0)
    assert not message or message in run.log
    assert contents(data) == before


def test_check_passes_the_folder_of_a_running_server(serve, launch, tmp_path):
    data = tmp_path / "data"
    server = serve("fyke", "--token", TOKEN, "--workers", 1, "--allow", "SAVE", "--data-dir", data)
    GatewayClient(server).call("SAVE")
    assert launch("fyke", "check", "--data-dir", data).wait() == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_folder_with_data_that_was_set_aside_is_given_to_the_user(serve, tmp_path):
    data = tmp_path / "data"
    (data / "appendonlydir.old").mkdir(parents=True)
    (data / "unloaded-1.000000000.rdb.old").touch()
    serve("fyke", "--token", TOKEN, "--workers", 1, "--user", "nobody", "--data-dir", data)
    assert data.owner() == "nobody"


def test_status_names_the_token_file_only_while_it_holds_the_token(serve, launch, redis, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text("data-dir = first")
    server = serve("fyke", "--config", config, "--redis", redis.url, "--workers", 1)
    token = (tmp_path / "first/token").read_text().strip()

    def status():
        run = launch("fyke", "status")
        assert run.wait() == 0
        return run.stdout

    assert f"in {tmp_path}/first/token" in status()
    config.write_text("data-dir = second")
    assert server.reload() == "finished"
    assert GatewayClient(server, token).call("PING") == "PONG"
    assert f"unchanged since the start; a restart reads {tmp_path}/second/token" in status()


def test_allow_takes_a_module_command_that_resembles_one_of_redis(launch):
    assert launch("fyke", "check", "--allow", "BF.DEBUG").wait() == 0
    assert launch("fyke", "check", "--allow", "FT.CONFG").wait() == 2
