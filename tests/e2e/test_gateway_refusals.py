"""What never reaches Redis: requests without the token, and commands that could harm others."""

from urllib.parse import quote

import pytest

from support.gateway import TOKEN, BusyClient, GatewayClient, error_of, json_of, result_of
from support.redis import is_supported, server_version

# What a mistake would let through is harmless here: it acts on the test's own Redis alone.
CHANGE_THE_LINK = [
    "SELECT 1",
    "MULTI",
    "EXEC",
    "DISCARD",
    "WATCH k",
    "UNWATCH",
    "AUTH password",
    "HELLO 3",
    "CLIENT REPLY OFF",
    "CLIENT SETNAME x",
    "CLIENT TRACKING ON",
    "RESET",
    "QUIT",
    "READONLY",
    "READWRITE",
    "ASKING",
    "MONITOR",
    "SSUBSCRIBE c",
    "UNSUBSCRIBE",
    "PUNSUBSCRIBE",
    "SUNSUBSCRIBE",
    "SCRIPT DEBUG YES",
    "SYNC",
    "PSYNC ? -1",
    "REPLCONF ACK 0",
]
ADMINISTER = [
    "CONFIG GET requirepass",
    "CONFIG SET maxmemory 1",
    "DEBUG SLEEP 0",
    "SHUTDOWN NOSAVE",
    "REPLICAOF NO ONE",
    "SLAVEOF NO ONE",
    "FAILOVER ABORT",
    "MODULE LIST",
    "ACL LIST",
    "ACL WHOAMI",
    "MIGRATE 127.0.0.1 0 absent 0 1",
    "SWAPDB 0 1",
    "SAVE",
    "BGREWRITEAOF",
    "SLOWLOG GET",
]


def path_of(command):
    return "".join(f"/{quote(word, safe='')}" for word in command)


def names_seen_by(redis):
    """The commands that Redis has run or rejected, as "get" or "config|get"."""
    lines = redis.call("INFO", "commandstats").decode().splitlines()[1:]
    return {line.removeprefix("cmdstat_").partition(":")[0] for line in lines}


@pytest.fixture
def assert_redis_saw_only_pings(client, redis):
    """The check ignores what the gateway sent to set up its link, and its health probe's HELLO.

    A client's HELLO 3 would still show: its reply breaks the link, and a new one sends COMMAND.
    """
    client.call("PING")
    redis.call("CONFIG", "RESETSTAT")

    def check():
        assert client.call("PING") == "PONG"
        reset = "config|resetstat" if server_version() >= (7,) else "config"
        assert names_seen_by(redis) - {"hello"} == {"ping", reset}

    return check


def test_token_is_taken_from_the_header_or_the_query(gateway):
    http = gateway.http()
    for target, headers in [
        ("/ping", {"Authorization": f"Bearer {TOKEN}"}),
        ("/ping", {"authorization": f"bearer {TOKEN}"}),
        (f"/ping?_token={TOKEN}", {}),
        (f"/ping?_token={TOKEN.replace('-', '%2D')}", {}),
    ]:
        assert result_of(http.request("GET", target, None, headers)) == "PONG"
    batch = http.request("POST", f"/pipeline?_token={TOKEN}", b'[["PING"]]')
    assert json_of(batch) == [{"result": "PONG"}]


def test_anything_without_the_token_gets_401(gateway, assert_redis_saw_only_pings):
    for method, target, body in [
        ("GET", "/set/k/v", None),
        ("GET", "/config/get/requirepass", None),
        ("GET", "/nonsense", None),
        ("GET", "/subscribe/channel", None),
        ("POST", "/", b'["SET","k","v"]'),
        ("POST", "/", b"not JSON"),
        ("POST", "/pipeline", b'[["SET","k","v"]]'),
        ("POST", "/multi-exec", b'[["SET","k","v"]]'),
    ]:
        response = gateway.http().request(method, target, body)
        error_of(response, 401)
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert_redis_saw_only_pings()


def test_token_must_match_exactly(gateway, assert_redis_saw_only_pings):
    for wrong in ("", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), TOKEN + "%00", "x" * 10_000):
        error_of(GatewayClient(gateway, wrong).get("/set/k/v"), 401)
        error_of(gateway.http().request("GET", f"/set/k/v?_token={wrong}"), 401)
    assert_redis_saw_only_pings()


def test_token_counts_for_its_own_request_alone(client):
    assert client.call("PING") == "PONG"
    error_of(client.connection.request("GET", "/ping"), 401)


def test_body_without_the_token_is_refused_before_it_is_sent(gateway):
    headers = {"Content-Length": "50000000", "Expect": "100-continue"}
    error_of(gateway.http().request("POST", "/set/k", None, headers), 401)


def test_config_get_is_403_with_the_token_and_401_without(gateway, client):
    assert "CONFIG" in error_of(client.get("/config/get/requirepass"), 403).upper()
    error_of(gateway.http().request("GET", "/config/get/requirepass"), 401)


@pytest.mark.parametrize("lines", [CHANGE_THE_LINK, ADMINISTER], ids=["link", "administrative"])
def test_refused_command_never_reaches_redis(client, assert_redis_saw_only_pings, lines):
    for command in map(str.split, filter(is_supported, lines)):
        assert command[0] in error_of(client.post("/", command), 403).upper()
        error_of(client.get(path_of(command).lower()), 403)
        error_of(client.post("/multi-exec", [["INCR", "n"], command]), 403)
        refusal, ping = json_of(client.post("/pipeline", [command, ["PING"]]))
        assert (list(refusal), ping) == (["error"], {"result": "PONG"})
    assert_redis_saw_only_pings()


def test_refusal_holds_however_the_command_is_spelled(client, assert_redis_saw_only_pings):
    error_of(client.get("/%73eLEct/1"), 403)
    error_of(client.post("/", rb'["\u0053ELECT",1]'), 403)
    error_of(client.post("/select", b"1"), 403)
    error_of(client.get("/select?1"), 403)
    error_of(client.post("/script?YES", b"debug"), 403)
    error_of(client.get("/script?debug=YES"), 403)
    for name in ("SELECT\0", "SELECT 1", " SELECT", "PING\r\nSELECT", "config|get"):
        assert client.post("/", [name, 1]).status in (400, 403)
    assert_redis_saw_only_pings()


def test_subcommand_is_refused_whatever_follows_a_nul(client, assert_redis_saw_only_pings):
    """Redis would take some of these for the subcommand, depending on their hashes."""
    for number in range(20):
        error_of(client.post("/", ["SCRIPT", f"DEBUG\0{number}", "YES"]), 403)
        error_of(client.post("/", ["SLOWLOG", f"GET\0{number}"]), 403)
    assert_redis_saw_only_pings()


def test_subscribe_as_a_command_is_refused(client, assert_redis_saw_only_pings):
    for name in ("SUBSCRIBE", "PSUBSCRIBE"):
        error_of(client.post("/", [name, "channel"]), 403)
        error_of(client.post("/multi-exec", [[name, "channel"]]), 403)
        assert list(json_of(client.post("/pipeline", [[name, "channel"]]))[0]) == ["error"]
    assert_redis_saw_only_pings()


def test_data_commands_flushdb_and_scripts_are_allowed(client):
    assert client.call("SET", "k", "v") == "OK"
    assert client.call("KEYS", "*") == ["k"]
    assert client.call("OBJECT", "ENCODING", "k") == "embstr"
    assert client.call("PUBLISH", "channel", "message") == 0
    assert client.call("EVAL", "return redis.call('GET', KEYS[1])", 1, "k") == "v"
    assert client.call("FLUSHDB") == "OK"
    assert client.call("DBSIZE") == 0


def test_unlisted_command_gets_an_error_and_a_busy_client_sees_nothing(gateway, client):
    """Redis would close the link on POST and Host:, and would not answer an empty command."""
    ping = client.format("GET", "/ping")
    with BusyClient(gateway):
        for _ in range(20):
            for target, body in [("/nonsense", b""), ("/post/1", b""), ("/", b'["Host:"]')]:
                bad, pong = client.together(client.format("POST", target, body), ping)
                error_of(bad, 400)
                assert result_of(pong) == "PONG"
            error_of(client.get("/post/1"), 400)
            bad, pong = client.together(client.format("POST", "/pipeline", b"[[]]"), ping)
            assert [list(outcome) for outcome in json_of(bad)] == [["error"]]
            assert result_of(pong) == "PONG"


def test_unknown_command_is_named(client):
    assert "frobnicate" in error_of(client.get("/frobnicate/k"), 400).lower()
