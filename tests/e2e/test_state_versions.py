"""An upgrade compares the versions of saved states before it moves a connection."""

import re
import signal

import pytest
from support import ROOT
from support.admin import ADMIN, Admin
from support.http import format_request
from support.migrating import owner, wait_for_exit, worker_of

REQUEST = format_request("POST", "/", b"body")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "a.ini").touch()
    return tmp_path / "a.ini"


@pytest.fixture
def start(serve, config):
    def start(*arguments, workers=1):
        options = ["--workers", workers, "--config", config, *arguments]
        return serve("tests/e2e/programs/versioned", *options)

    return start


def begin_request(connection):
    connection.send(REQUEST[:-1])
    return connection


def finish_request(connection):
    """Returns the worker that answered."""
    connection.send(REQUEST[-1:])
    response = connection.response()
    assert response.body == b"body"
    return worker_of(response)


def wait_for_drain(connection):
    """An idle connection that is closed shows that its worker has passed over all of them."""
    assert connection.at_end()


@pytest.mark.parametrize("first", ["", "undeclared = on"], ids=["declared", "1 by default"])
def test_a_raised_version_drains(start, config, first):
    config.write_text(first)
    server = start()
    busy, idle = server.http(), server.http()
    (old,) = {owner(busy), owner(idle)}
    begin_request(busy)
    config.write_text("state = 2")
    assert server.reload() == "finished"
    wait_for_drain(idle)
    assert finish_request(busy) == old
    assert server.log.count("does not read version 1 of the state of handler 'session'") == 1
    assert "work cannot be handed over" in server.log
    assert not server.complaints


def test_a_state_that_changed_without_its_version_costs_its_connections(start, config):
    config.write_text("undeclared = on")
    server = start(*ADMIN)
    connections = [server.http() for _ in range(3)]
    (old,) = set(map(owner, connections))
    config.write_text("undeclared = on\nstate = 2")
    assert server.reload() == "finished"
    assert all(connection.at_end() for connection in connections)
    assert owner(server.http()) != old
    assert server.log.count("closing a connection whose saved state does not fit") == 3
    assert Admin(server).metrics()["fyke_migrations_total"] == 0


@pytest.mark.parametrize(
    "before, after",
    [
        ("undeclared = on", "undeclared = on"),
        ("undeclared = on", "state = 1"),
        ("state = 2", "state = 2"),
        ("state = 1", "state = 2\noldest = 1"),
        ("state = 1", "state = 2\noldest = 1\nnamed-by-handler = on"),
    ],
)
def test_a_version_that_is_read_moves(start, config, before, after):
    config.write_text(before)
    server = start()
    connection = server.http()
    old = worker_of(connection.request("GET", "/add"))
    begin_request(connection)
    config.write_text(after)
    assert server.reload() == "finished"
    wait_for_exit(old)
    assert finish_request(connection) != old


@pytest.mark.parametrize("first", ["", "undeclared = on"], ids=["declared", "1 by default"])
def test_a_handler_that_was_added_later_keeps_only_its_own_connections(start, config, first):
    config.write_text(first)
    server = start()
    busy, idle, plain = server.http(), server.http(), server.http()
    (old,) = {owner(plain), *(worker_of(each.request("GET", "/add")) for each in (busy, idle))}
    begin_request(busy)
    config.write_text("later = 2")
    assert server.reload() == "finished"
    wait_for_drain(idle)
    assert finish_request(busy) == old
    wait_for_exit(old)
    assert owner(plain) != old
    assert "work can be handed over" in server.log


@pytest.mark.parametrize("policy", ["least-loaded", "source-hash"])
def test_undoing_a_reload_sends_no_new_state_to_the_former_program(start, config, tmp_path, policy):
    server = start("--dispatch", policy, workers=2)
    old = set(server.workers)
    connections = [server.http() for _ in range(8)]
    assert set(map(owner, connections)) <= old
    config.write_text(f"state = 2\noldest = 1\ncrash-file = {tmp_path / 'crash'}")
    server.signal(signal.SIGHUP)
    first, new = server.wait_for_log(r"\(pid (\d+)\) makes way for pid (\d+)\n").groups()
    wait_for_exit(int(first))
    connections += [server.http() for _ in range(8)]
    idle = [each for each in (server.http() for _ in range(8)) if owner(each) == int(new)]
    for connection in connections:
        owner(connection)
        begin_request(connection)

    (tmp_path / "crash").write_text("now")
    server.wait_for_log("reload failed")
    server.wait_for_log(rf"\(pid {new}\) makes way")
    for each in idle:
        wait_for_drain(each)
    for connection in connections:
        finish_request(connection)
    assert "does not fit" not in server.log


def test_a_worker_that_is_still_moving_drains_at_the_next_upgrade(start, config):
    server = start()
    connection = server.http()
    old = worker_of(connection.request("GET", "/busy"))
    assert server.reload() == "finished"
    config.write_text("state = 2")
    assert server.reload() == "finished"
    connection.send(REQUEST + REQUEST[:-1])
    assert worker_of(connection.response()) == old
    server.wait_for_log("be handed over|does not fit")  # on_drain, or a failed move
    assert finish_request(connection) == old
    assert "does not fit" not in server.log


def test_each_handler_of_the_project_that_has_a_state_declares_its_version_and_is_listed():
    listed = (ROOT / "worker/state_versions.c").read_text()
    paths = [*ROOT.glob("lib/*/*.c"), *ROOT.glob("worker/**/*.c")]
    texts = [path.read_text() for path in paths if path.name != "embedded.c"]
    stateful = [text for text in texts if ".on_restore =" in text]
    assert stateful
    for text in stateful:
        assert text.count(".on_restore =") == text.count(".state_version ="), text[:100]
        for name, body in re.findall(r"^fk_stage (fk_\w+)\((.*?)^}", text, re.M | re.S):
            assert f"DO({name}," in listed or ".on_save = fk_save_nothing" in body
