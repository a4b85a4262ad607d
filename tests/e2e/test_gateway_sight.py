"""Who is doing what: metrics by token and command, the access log, `fyke slow` and `fyke hot`."""

import datetime
import json
import os
import re
import signal
import socket
import struct

import pytest

from support import wait_until
from support.admin import ADMIN, Admin
from support.commands import Commands
from support.gateway import TOKEN, GatewayClient, result_of, subscribed

SHOP = "the-token-of-the-shop"
SHOP_SECTION = f"[token shop]\nrole = full\ntoken = {SHOP}\n"
SLOW = re.compile(r"(\S+)Z +(\d+)ms +(\d+)  (\S+) +(\S+) +(.*)")
HOT = re.compile(r" *([\d.]+)% +(\d+)  (\S+) +(\S+) +(.*)")


@pytest.fixture
def config(tmp_path):
    (tmp_path / "fyke.conf").write_text(SHOP_SECTION)
    return tmp_path / "fyke.conf"


@pytest.fixture
def start(start_gateway, redis, config):
    """Its workers are connected to Redis when it returns."""

    def start(*arguments, workers=1):
        gateway = start_gateway(redis.url, *ADMIN, "--config", config, *arguments, workers=workers)
        Admin(gateway).wait_for('fyke_gateway_redis_links{state="up"}', workers)
        return gateway

    return start


@pytest.fixture
def gateway(start):
    return start()


@pytest.fixture
def fyke(environment):
    return Commands("fyke", environment)


def commands(gateway, token="default"):
    """For each command, how many have succeeded and how many have failed."""
    of_token = Admin(gateway).status()["metrics"]["fyke_gateway_commands_total"][token]
    return {name: (results["ok"], results["error"]) for name, results in of_token.items()}


def rows(outcome, pattern, heading_lines):
    assert (outcome.status, outcome.err) == (0, "")
    return [pattern.fullmatch(line).groups() for line in outcome.out.splitlines()[heading_lines:]]


def hold_writes(redis, client, *request):
    """Sends a request that stays in Redis until CLIENT UNPAUSE."""
    redis.call("CLIENT", "PAUSE", 60_000, "WRITE")
    client.connection.send(client.format(*request))
    wait_until(lambda: b"blocked_clients:1" in redis.call("INFO", "clients"), "the command")


def test_commands_are_counted_by_token_name_and_result(gateway, client):
    shop = GatewayClient(gateway, SHOP)
    client.call("SET", "text", "x")
    assert shop.get("/InCr/text").status == 400
    mixed = [["GET", "text"], ["INCR", "text"], ["SHUTDOWN"], ["hush"], [], ["SCRIPT", "flush"]]
    assert shop.post("/pipeline", mixed * 200).status == 200
    subscribed(gateway, "news")
    assert GatewayClient(gateway, "hush").get("/ping").status == 401

    assert commands(gateway) == {"set": (1, 0), "subscribe": (1, 0)}
    assert commands(gateway, "shop") == {
        "get": (200, 0),
        "incr": (0, 201),
        "script|flush": (200, 0),
        "shutdown": (0, 200),
        "unknown": (0, 400),
    }
    admin = Admin(gateway)
    responses = admin.status()["metrics"]["fyke_gateway_responses_total"]
    assert responses == {"default": {"200": 2}, "shop": {"200": 1, "400": 1}}
    series = 'fyke_gateway_commands_total{token="shop",command="incr",result="error"}'
    assert admin.metrics()[series] == 201
    assert b"hush" not in admin.get("/metrics").body


def test_each_command_counts_once_whichever_way_it_goes(start, redis):
    gateway = start("--cache", "hot")
    client = GatewayClient(gateway)
    client.post("/multi-exec", [["SET", "a", "x"], ["INCR", "a"]])
    assert client.post("/multi-exec", [["APPEND", "a", "x"], ["APPEND"]]).status == 400
    assert client.post("/multi-exec", [["STRLEN", "a"], ["SHUTDOWN"]]).status == 403
    client.post("/pipeline", [["RPUSH", "list", 1], ["BLPOP", "list", 0], ["SCRIPT", "KILL"]])
    assert client.request("POST", "/ttl/a", b"").status == 200
    reads = 0
    while not Admin(gateway).metrics()["fyke_gateway_cache_hits_total"]:
        client.post("/pipeline", [["ECHO", "x"], ["GET", "hot"]])
        reads += 1
    assert commands(gateway) == {
        **dict.fromkeys(["set", "rpush", "blpop", "ttl"], (1, 0)),
        **dict.fromkeys(["incr", "strlen", "shutdown", "script|kill"], (0, 1)),
        **dict.fromkeys(["echo", "get"], (reads, 0)),
        "append": (0, 2),
    }

    hold_writes(redis, client, "POST", "/pipeline", json.dumps([["DEL", "a"]] * 500).encode())
    redis.call("CLIENT", "KILL", "TYPE", "normal")
    assert client.connection.response().status == 503
    assert commands(gateway)["del"] == (0, 500)


def test_what_a_limit_or_an_outage_refuses_counts_as_failed(start, redis, config):
    config.write_text(SHOP_SECTION + "rate = 2/s\nstreams = 0\n")
    gateway = start("--access-log")
    event_source = {"Accept": "text/event-stream"}
    GatewayClient(gateway).call("PING")  # waits for the table that names commands; refusals do not
    shop = GatewayClient(gateway, SHOP)
    assert shop.post("/multi-exec", [["GET", "a"], ["DEL", "a"], ["GET", "a"]]).status == 413
    assert shop.get("/psubscribe/news*", event_source).status == 200
    redis.stop()
    assert GatewayClient(gateway).get("/subscribe/news", event_source).status == 200

    assert commands(gateway, "shop") == {"get": (0, 2), "del": (0, 1), "psubscribe": (0, 1)}
    assert commands(gateway) == {"ping": (1, 0), "subscribe": (0, 1)}
    metrics = Admin(gateway).status()["metrics"]
    by_token = {"default": {"200": 1, "503": 1}, "shop": {"413": 1, "429": 1}}
    assert metrics["fyke_gateway_responses_total"] == by_token
    counted = {code for code, count in metrics["fyke_gateway_requests_total"].items() if count}
    assert counted == {"200", "413", "429", "503"}
    gateway.wait_for_log("status=200 .* token=default refused=503")


def test_totals_outlast_killed_workers_and_tokens_that_come_and_go(gateway, config):
    def ping_and_reload(token, text):
        GatewayClient(gateway, token).call("PING")
        config.write_text(text)
        assert gateway.reload() == "finished"
        gateway.wait_for_workers(1)

    other = "[token other]\nrole = full\ntoken = the-other-token-here\n"
    ping_and_reload(SHOP, other)
    ping_and_reload("the-other-token-here", other + SHOP_SECTION)
    GatewayClient(gateway, SHOP).call("PING")
    os.kill(dead := gateway.workers[0], signal.SIGKILL)
    gateway.wait_for_log(f"pid {dead}. was killed")
    GatewayClient(gateway, SHOP).call("PING")
    assert commands(gateway, "shop") == {"ping": (3, 0)}
    assert commands(gateway, "other") == {"ping": (1, 0)}


def test_the_access_log_names_the_token_and_the_commands(start, redis):
    def logged():
        records = [json.loads(line) for line in gateway.log.split("\n")[:-1]]
        names = ["status", "token", "command"]
        return [tuple(map(each.get, names)) for each in records if each["message"] == "request"]

    gateway = start("--access-log", "--log-format", "json")
    client, shop = GatewayClient(gateway), GatewayClient(gateway, SHOP)
    client.call("SET", "hush", "hush" * 50_000)
    shop.get("/hush/hush")
    shop.post("/multi-exec", [["GET", "hush"], ["TTL", "hush"], ["GET", "hush"]])
    shop.post("/pipeline", [[name, "hush"] for name in ["GET", "TTL", "TYPE", "PTTL", "DEL"]])
    GatewayClient(gateway, "hush").get("/ping")
    shop.connection.send(shop.format("GET", "/blpop/hush/0"))
    wait_until(lambda: b"blocked_clients:1" in redis.call("INFO", "clients"), "BLPOP")
    [old] = gateway.workers
    gateway.signal(signal.SIGHUP)
    wait_until(lambda: old not in gateway.workers, "the request to move")
    redis.call("RPUSH", "hush", "hush")
    wait_until(lambda: len(logged()) == 6, "every line")
    assert logged() == [
        (200, "default", "set"),
        (400, "shop", "unknown"),
        (200, "shop", "get,ttl"),
        (200, "shop", "get,ttl,type,pttl,..."),
        (401, None, None),
        (200, "shop", "blpop"),
    ]
    assert not re.search(f"hush|{TOKEN}|{SHOP}", gateway.log)


def test_slow_says_when_how_long_who_and_what(start, redis, fyke):
    def hold_for_a_while(client, *request):
        hold_writes(redis, client, *request)
        since = admin.status()["uptime_seconds"]
        wait_until(lambda: admin.status()["uptime_seconds"] > since + 0.1, "the threshold")

    gateway = start("--trusted-proxy", "127.0.0.1")
    admin, shop = Admin(gateway), GatewayClient(gateway, SHOP)
    assert fyke("slow") == (0, "No request has taken 100ms or more.\n", "")
    began = datetime.datetime.utcnow() - datetime.timedelta(milliseconds=1)

    body = json.dumps([["SET", "hush", "hush"], ["INCR", "hush"], ["INCR", "n"]]).encode()
    hold_for_a_while(shop, "POST", "/pipeline", body)
    redis.call("CLIENT", "UNPAUSE")
    assert shop.connection.response().status == 200

    forwarded = {"X-Forwarded-For": "203.0.113.9, " * 20 + "192.0.2.7:80, 127.0.0.1"}
    hold_for_a_while(shop, "GET", "/incr/hush", None, forwarded)
    redis.call("CLIENT", "UNPAUSE")
    assert shop.connection.response().status == 400

    hold_for_a_while(gone := GatewayClient(gateway), "GET", "/del/hush")
    gone.connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    gone.connection.close()
    admin.wait_for("fyke_connections", 1)
    redis.call("CLIENT", "UNPAUSE")
    assert gateway.reload() == "finished"
    gateway.wait_for_workers(1)

    found = rows(fyke("slow"), SLOW, 1)
    address = "127.0.0.1:%d" % shop.connection.socket.getsockname()[1]
    assert [row[2:] for row in found] == [
        ("499", "default", "-", "del"),
        ("400", "shop", "192.0.2.7:80", "incr"),
        ("200", "shop", address, "set,incr (3 commands, 1 failed)"),
    ]
    for ended, took, *_ in found:
        start = datetime.datetime.fromisoformat(ended) - datetime.timedelta(milliseconds=int(took))
        assert int(took) >= 100 and began < start < datetime.datetime.utcnow()


def test_slow_keeps_the_newest_of_all_workers(start, fyke):
    gateway = start("--slow-threshold", "0", workers=2)
    clients = [GatewayClient(gateway), GatewayClient(gateway, SHOP)]
    for _ in range(100):
        for client in clients:
            client.get("/ping", {"X-Forwarded-For": "192.0.2.7"})
    assert [worker["connections"] for worker in Admin(gateway).status()["workers"]] == [1, 1]
    found = rows(fyke("slow"), SLOW, 1)
    assert [row[3] for row in found] == ["shop", "default"] * 64
    assert all(row[4].startswith("127.0.0.1:") for row in found)


def test_hot_is_exact_for_little_traffic_and_quotes_its_keys(gateway, client, fyke):
    assert fyke("hot").out == "About 0 uses of keys in the last 60.0s, from 0 samples.\n"
    batch = [["GET", 'hush "\x1b[2J\n\\é']] * 4 + [["MGET", "a", "a", "a"], ["PING"], ["GET"]]
    client.post("/pipeline", batch + [["EVAL", "return 1", 1, "<" + "x" * 998 + ">"]] * 2)
    result_of(GatewayClient(gateway, SHOP).post("/", ["SET", "", "hush-value"]))
    assert rows(fyke("hot"), HOT, 2) == [
        ("40.0", "4", "default", "get", r'"hush \"\x1b[2J\x0a\\\xc3\xa9"'),
        ("30.0", "3", "default", "mget", '"a"'),
        ("20.0", "2", "default", "eval", f'"<{"x" * 95}"..."{"x" * 31}>" (1000 bytes)'),
        ("10.0", "1", "shop", "set", '""'),
    ]
    pages = [Admin(gateway).get(path).body.decode() for path in ["/", "/status", "/metrics"]]
    assert "hush" not in "".join(pages) + fyke("status", "--json").out


def test_hot_finds_the_hottest_keys_of_all_workers_in_a_sample(start, fyke):
    gateway = start(workers=2)
    first, second = GatewayClient(gateway), GatewayClient(gateway)
    for turn in range(10):
        cold = [f"cold:{turn}:{i}" for i in range(1000)]
        first.post("/pipeline", [["GET", key] for each in cold for key in ["hottest", each]])
        second.post("/pipeline", [["MGET", "hot", each, each, each] for each in cold[:500]])
    assert [worker["connections"] for worker in Admin(gateway).status()["workers"]] == [1, 1]
    outcome = fyke("hot")
    uses, _, samples = map(float, re.findall(r"\d[\d.]*", outcome.out)[:3])
    assert uses == pytest.approx(40_000, rel=0.2) and samples < 8000
    found = rows(outcome, HOT, 2)
    assert len(found) == 20 and [row[4] for row in found[:2]] == ['"hottest"', '"hot"']
    assert [float(row[0]) for row in found[:2]] == pytest.approx([25, 12.5], rel=0.4)
