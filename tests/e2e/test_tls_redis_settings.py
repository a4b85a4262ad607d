"""rediss:// beside a plain Redis, and at a reload."""

from support import wait_until
from support.gateway import TOKEN, GatewayClient, subscribed
from test_tls_redis import authority, start_tls_redis, trust  # noqa: F401 (fixtures)


def test_token_on_tls_stands_beside_a_plain_redis(
    start_gateway, redis, start_tls_redis, trust, tmp_path  # noqa: F811
):
    secure, config = start_tls_redis(), tmp_path / "fyke.conf"
    config.write_text(f"[token a]\ntoken = other\nrole = full\nredis = {secure.url}\n")
    gateway = start_gateway(redis.url, "--config", config, "--cache", "*", *trust)
    for token, server in (TOKEN, redis), ("other", secure):
        client = GatewayClient(gateway, token)
        assert client.call("RPUSH", "list", token, token) == 2
        assert client.call("BLPOP", "list", 0) == ["list", token]
        assert server.call("LRANGE", "list", 0, -1) == [token.encode()]
        wait_until(lambda: server.call("PUBSUB", "CHANNELS", "__redis__:*"), "the cache's link")
    subscribed(gateway, "c")


def test_reload_to_an_untrusted_certificate_is_undone(
    serve, redis, start_tls_redis, tmp_path  # noqa: F811
):
    file = tmp_path / "url"
    file.write_text(redis.url)
    gateway = serve("fyke", "serve", "--redis-file", file, "--token", TOKEN, "--workers", 1)
    file.write_text(start_tls_redis().url)
    assert gateway.reload() != "finished"
    assert "certificate" in gateway.log
    assert GatewayClient(gateway).call("INCR", "n") == 1
