"""A Redis on a Unix socket whose backlog is full."""

from support import wait_until
from support.gateway import GatewayClient, result_of


def test_links_wait_for_room_in_the_backlog(start_gateway, start_redis, tmp_path_factory):
    path = tmp_path_factory.mktemp("socket") / "redis"
    redis = start_redis("--unixsocket", path, "--tcp-backlog", 2)
    gateway = start_gateway(f"unix:{path}", "--redis-timeout", "10m")
    clients = [GatewayClient(gateway) for _ in range(20)]
    assert {client.call("PING") for client in clients} == {"PONG"}

    redis.freeze()
    for client in clients:
        client.connection.send(client.format("GET", "/blpop/list/0"))
    for _ in range(3):  # so the worker has had the turns in which to connect
        assert gateway.http().request("GET", "/ping").status == 401
    redis.thaw()

    wait_until(lambda: redis.statistic("blocked_clients") == len(clients), "all to block")
    redis.call("RPUSH", "list", *["x"] * len(clients))
    assert all(result_of(client.connection.response()) == ["list", "x"] for client in clients)
    assert "unavailable" not in gateway.log
