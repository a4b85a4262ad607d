"""Links to Redis that are idle, or are filled by one large value."""

import re
import time

import pytest

from support import wait_until
from support.gateway import BusyClient, GatewayClient, error_of, json_of, result_of, subscribed
from support.tcp_proxy import TcpProxy

MEBIBYTE = 2**20


@pytest.fixture
def proxy_to(cleanup):
    def proxy_to(redis, **options):
        proxy = TcpProxy(redis.address, **options)
        cleanup.callback(proxy.close)
        return proxy

    return proxy_to


@pytest.mark.parametrize("timer", ["redis", "proxy"])
def test_no_link_is_lost_to_idleness(start_gateway, start_redis, proxy_to, timer):
    redis = start_redis("--timeout", 2 if timer == "redis" else 0)
    proxy = proxy_to(redis, idle_timeout=2 if timer == "proxy" else None)
    gateway = start_gateway(proxy.url, "--cache", "*")
    client, stream = GatewayClient(gateway), subscribed(gateway, "c")
    client.connection.send(client.format("GET", "/blpop/list/0"))
    wait_until(lambda: redis.statistic("blocked_clients"), "it to block")
    assert GatewayClient(gateway).call("BLPOP", "other", "0.01") is None  # leaves an idle link

    with redis.client() as idler:
        idler.call("CLIENT", "SETNAME", "idler")
        if timer == "redis":
            wait_until(lambda: b"idler" not in redis.call("CLIENT", "LIST"), "Redis's timer")
        time.sleep(0.3 if timer == "redis" else 2.3)  # idleness is what is tested

    redis.call("RPUSH", "list", "x")
    redis.call("PUBLISH", "c", "x")
    assert result_of(client.connection.response()) == ["list", "x"]
    assert stream.next() == "message,c,x"
    assert "unavailable" not in gateway.log


@pytest.mark.parametrize("direction", ["get", "set"])
def test_large_value_on_a_slow_link_holds_nobody_up(start_gateway, redis, proxy_to, direction):
    size = 16 * MEBIBYTE
    proxy = proxy_to(redis, rate=8 * MEBIBYTE)
    gateway = start_gateway(proxy.url, "--redis-timeout", "1s", "--memory", "1G")
    large, other = GatewayClient(gateway), GatewayClient(gateway)
    wait_until(lambda: other.get("/ping").status == 200, "the link")
    before = proxy.carried
    if direction == "get":
        redis.call("SETRANGE", "large", size - 1, "x")
        request = large.format("GET", "/get/large", None, {"Upstash-Response-Format": "resp2"})
    else:
        request = large.format("POST", "/set/large", bytes(size))
    large.connection.send(request + large.format("GET", "/strlen/large"))

    wait_until(lambda: proxy.connections > 1, "another link")
    assert other.call("INCR", "n") == 1
    assert proxy.carried - before < size, "it waited for the large value"
    assert large.connection.response().status == 200
    assert result_of(large.connection.response()) == size
    wait_until(lambda: redis.statistic("connected_clients") == 2, "the first link to close")


@pytest.mark.soak
def test_eight_links_at_most_are_left_to_large_values(start_gateway, redis, proxy_to):
    proxy = proxy_to(redis, rate=MEBIBYTE)
    gateway = start_gateway(proxy.url, "--redis-timeout", "10m", "--memory", "1G")
    redis.call("SET", "large", b"x" * 32 * MEBIBYTE)  # more than the sockets' buffers hold
    for links in range(1, 10):
        wait_until(lambda: proxy.connections == links, "another link")
        client = GatewayClient(gateway)
        client.connection.send(client.format("GET", "/get/large"))
    goal = proxy.carried + 9 * MEBIBYTE // 2
    wait_until(lambda: proxy.carried > goal, "half a second's worth on each link")

    # A probe may open a connection too, so count those on which Redis has a reply waiting.
    client = GatewayClient(gateway)
    client.connection.send(client.format("GET", "/get/large"))
    wait_until(lambda: b"cmdstat_get:calls=10," in redis.call("INFO", "commandstats"), "a tenth")
    assert len(re.findall(rb" omem=[1-9]", redis.call("CLIENT", "LIST"))) == 9
    redis.stop()
    proxy.rate = None


def test_commands_of_one_client_keep_their_order_across_links(start_gateway, redis, proxy_to):
    proxy = proxy_to(redis, rate=16 * MEBIBYTE)
    client = GatewayClient(start_gateway(proxy.url, "--memory", "1G"))
    client.connection.send(client.format("POST", "/set/k", bytes(16 * MEBIBYTE)))
    wait_until(lambda: proxy.connections > 1, "another link")
    client.connection.send(client.format("GET", "/set/k/last"))
    assert [result_of(client.connection.response()) for _ in range(2)] == ["OK", "OK"]
    assert redis.call("STRLEN", "k") == len("last")


def test_reply_over_the_output_limit_fails_alone_and_is_named(start_gateway, start_redis):
    redis = start_redis("--client-output-buffer-limit", "normal", "4mb", 0, 0)
    redis.call("RPUSH", "large", *[bytes(1024)] * 8192)
    redis.call("SET", "small", "v")
    gateway = start_gateway(redis.url, "--redis-timeout", "10m")
    large, reader, writer = (GatewayClient(gateway) for _ in range(3))
    assert reader.call("GET", "small") == "v"

    redis.freeze()
    targets = {writer: "/incr/n", large: "/lrange/large/0/-1", reader: "/get/small"}
    for client, target in targets.items():
        client.connection.send(client.format("GET", target))
        error_of(gateway.http().request("GET", "/ping"), 401)  # so the worker has read it
    redis.thaw()
    assert result_of(writer.connection.response()) == 1
    assert result_of(reader.connection.response()) == "v"
    assert "client-output-buffer-limit" in error_of(large.connection.response(), 503)

    with BusyClient(gateway):
        requests = [reader.format("GET", path) for path in ["/incr/m", "/get/m"] * 20]
        results = [json_of(each)["result"] for each in reader.together(*requests)]
        assert results == [form(count) for count in range(1, 21) for form in (int, str)]
        error_of(large.get("/lrange/large/0/-1"), 503)
