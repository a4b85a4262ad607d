"""--redis takes a URL as hosting providers and other clients write it."""

import pytest

from support.gateway import GatewayClient


@pytest.mark.parametrize(
    "url",
    [
        "valkey://:secret@{}/2",
        "redis://secret@{}/2",
        "redis://default:secret@{}?db=2&family=0",
        "redis://{}/2?password=secret",
        "redis://ann@{}/2",
    ],
)
def test_url_leads_to_its_database(start_gateway, start_redis, url):
    redis = start_redis("--requirepass", "secret", "--user", "ann", "on", "nopass", "~*", "+@all")
    gateway = start_gateway(url.format(redis.address))
    GatewayClient(gateway).call("SET", "k", "v")
    with redis.client() as direct:
        direct.call("AUTH", "secret")
        direct.call("SELECT", 2)
        assert direct.call("GET", "k") == b"v"
    assert "secret" not in gateway.log


def test_option_that_cannot_be_honoured_is_named(launch):
    server = launch("fyke", "serve", "--redis", "rediss://:secret@127.0.0.1?ssl_cert_reqs=none")
    assert server.wait() == 2
    assert "'ssl_cert_reqs'" in server.log
    assert "secret" not in server.log
