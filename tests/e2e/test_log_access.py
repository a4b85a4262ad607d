"""--access-log: a line for each request, with no token and no value."""

import json
import re
import signal
import socket
import struct

import pytest

from support import format_request, wait_until
from support.gateway import TOKEN, result_of, subscribed

HELLO = "examples/hello"
LOGGED = ["--access-log", "--log-format", "json"]


def requests(server, count):
    """Waits for that many, as (method, target, status, bytes)."""

    def logged():
        records = [json.loads(line) for line in server.log.split("\n")[:-1]]
        found = [record for record in records if record["message"] == "request"]
        return found if len(found) >= count else None

    names = ["method", "target", "status", "bytes"]
    return [tuple(map(record.get, names)) for record in wait_until(logged, f"{count} requests")]


@pytest.fixture
def gateway(start_gateway, redis):
    return start_gateway(redis.url, *LOGGED)


def test_it_is_off_by_default(serve):
    server = serve(HELLO)
    assert server.http().request("GET", "/path").status == 200
    assert "/path" not in server.log


def test_a_line_in_text(serve):
    server = serve(HELLO, "--access-log")
    connection = server.http()
    connection.request("GET", "/path?key=secret", headers={"Authorization": "secret"})
    port = connection.socket.getsockname()[1]
    fields = f"peer=127.0.0.1:{port} method=GET target=/path status=200 bytes=13"
    assert re.search(rf"Z info  \[\d+\] request {fields} duration_us=\d+\n", server.log)
    assert "secret" not in server.log


def test_pipelined_requests_and_the_codecs_own_refusals(serve):
    server = serve(HELLO, *LOGGED)
    both = format_request("HEAD", "/a") + format_request("POST", "/b", b"12345")
    server.connect().sendall(both + b"nonsense\r\n\r\n")
    head, post, nonsense = requests(server, 3)
    assert (head, post) == (("HEAD", "/a", 200, 0), ("POST", "/b", 200, 5))
    assert nonsense[:3] == ("-", "-", 400)

    server.http().request("PUT", "/c", headers={"Content-Length": str(1 << 40)})
    assert requests(server, 4)[3][:3] == ("PUT", "/c", 413)


def test_the_gateway_shows_only_endpoints_and_known_commands(gateway, client):
    client.call("SET", "secret", "secret")
    client.get(f"/SeT/secret/secret?_token={TOKEN}")
    client.get("/secret/secret")
    client.post("/pipeline", [["GET", "secret"]])
    client.request("secret", "/get/secret")
    gateway.http().request("GET", "/get/secret?_token=secret")
    assert [line[:3] for line in requests(gateway, 6)] == [
        ("POST", "/", 200),
        ("GET", "set", 200),
        ("GET", "-", 400),
        ("POST", "/pipeline", 200),
        ("-", "get", 405),
        ("GET", "get", 401),
    ]
    assert "secret" not in gateway.log and TOKEN not in gateway.log


def test_a_client_that_leaves_before_its_answer(serve):
    server = serve(HELLO, *LOGGED)
    connection = server.http()
    headers = {"Content-Length": "1", "Expect": "100-continue"}
    assert connection.request("PUT", "/a", headers=headers).status == 100
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
    assert requests(server, 1) == [("PUT", "/a", 499, 0)]


def test_requests_under_way_move_with_their_connections(gateway, client, redis):
    client.call("PING")
    stream = subscribed(gateway, "news")
    connection = client.connection
    connection.send(client.format("GET", "/blpop/list/0"))
    wait_until(lambda: "blocked_clients:1" in str(redis.call("INFO", "clients")), "BLPOP")
    before = gateway.workers
    gateway.signal(signal.SIGHUP)
    gateway.wait_for_log("reload finished")
    wait_until(lambda: before[0] not in gateway.workers, "the old worker to go")
    assert len(requests(gateway, 1)) == 1

    redis.call("RPUSH", "list", "item")
    response = connection.response()
    assert result_of(response) == ["list", "item"]
    assert requests(gateway, 2)[1] == ("GET", "blpop", 200, len(response.body))
    stream.connection.close()
    method, target, status, size = requests(gateway, 3)[2]
    assert (method, target, status) == ("GET", "/subscribe", 200)
    assert size >= len("data: subscribe,news,1\n\n")


def test_a_reload_turns_it_on_and_off_for_open_connections_whatever_the_level(serve, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text("")
    server = serve(HELLO, "--workers", 1, "--config", config)
    connection = server.http()
    for setting in ["on", "off"]:
        [old] = server.workers
        config.write_text(f"access-log = {setting}\nlog-level = error\n")
        server.signal(signal.SIGHUP)
        wait_until(lambda: old not in server.workers, "the old worker to go")
        assert connection.request("GET", f"/{setting}").status == 200
    assert re.findall(r"target=(\S+)", server.log) == ["/on"]
