"""rediss://, against a redis-server that speaks TLS."""

import os

import pytest
from support import wait_until
from support.cluster import free_node_port
from support.gateway import GatewayClient, error_of, subscribed
from support.tls import make_identity


@pytest.fixture
def authority(tmp_path):
    return make_identity(tmp_path, "authority")


@pytest.fixture
def start_tls_redis(start_redis, tmp_path, authority):
    """Its url is the TLS port's. The test looks at it through the plain one."""

    def start(*options, hosts="IP:127.0.0.1,DNS:localhost", clients="no"):
        port, identity = free_node_port(), make_identity(tmp_path, "redis", authority, hosts)
        redis = start_redis(
            *("--tls-port", port, "--tls-auth-clients", clients),
            *("--tls-cert-file", identity.certificate, "--tls-key-file", identity.key),
            *("--tls-ca-cert-file", authority.certificate, *options),
        )
        redis.url = f"rediss://127.0.0.1:{port}"
        return redis

    return start


@pytest.fixture
def trust(authority):
    return ["--redis-ca", authority.certificate]


def failure_of(gateway):
    return error_of(GatewayClient(gateway).get("/ping"), 503)


def test_commands_run_and_outlast_a_restart(start_tls_redis, start_gateway, trust):
    redis = start_tls_redis("--requirepass", "secret")
    gateway = start_gateway(redis.url.replace("127.0.0.1", ":secret@localhost") + "/2", *trust)
    client, value = GatewayClient(gateway), os.urandom(2 << 20).hex()
    assert client.call("SET", "key", value) == "OK"
    assert client.call("GET", "key") == value

    redis.restart()
    wait_until(lambda: client.get("/ping").status == 200, "a new link")
    assert client.call("GET", "key") is None


def test_unknown_issuer_is_refused_by_default(start_tls_redis, start_gateway):
    redis = start_tls_redis()
    gateway = start_gateway(redis.url)
    assert "TLS failed: self-signed certificate in certificate chain" in failure_of(gateway)
    assert b"cmdstat_ping" not in redis.call("INFO", "commandstats")


def test_certificate_for_another_host_is_refused(start_tls_redis, start_gateway, trust):
    gateway = start_gateway(start_tls_redis(hosts="DNS:elsewhere.test").url, *trust)
    assert "TLS failed: IP address mismatch" in failure_of(gateway)


def test_client_without_settings_trusts_the_system(start_tls_redis, serve, authority):
    arguments = ["examples/hits", "--workers", 1, "--redis", start_tls_redis().url]
    serve(*arguments).wait_for_log("TLS failed")
    hits = serve(*arguments, env={"SSL_CERT_FILE": str(authority.certificate)})
    assert hits.http().request("GET", "/").body == b"1\n"


def test_redis_that_demands_a_certificate_refuses_a_gateway_without(
    start_tls_redis, start_gateway, trust
):
    assert "unreachable" in failure_of(start_gateway(start_tls_redis(clients="yes").url, *trust))


@pytest.mark.parametrize("clustered", [False, True])
def test_every_link_shows_the_client_certificate(
    start_tls_redis, start_gateway, trust, tmp_path, authority, clustered
):
    cluster = ["--cluster-enabled", "yes", "--tls-cluster", "yes"]
    redis = start_tls_redis(*(cluster if clustered else []), clients="yes")
    if clustered:
        redis.call("CLUSTER", "ADDSLOTS", *range(16384))
        wait_until(lambda: b"cluster_state:ok" in redis.call("CLUSTER", "INFO"), "the cluster")
    own = make_identity(tmp_path, "gateway", authority)
    identity = ["--redis-cert", own.certificate, "--redis-key", own.key]
    gateway = start_gateway(redis.url, *trust, *identity)
    client, stream = GatewayClient(gateway), subscribed(gateway, "news")

    assert client.call("PUBLISH", "news", "hello") == 1
    assert stream.next() == "message,news,hello"
    assert client.call("BLPOP", "list", "0.01") is None


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ("--redis rediss://127.0.0.1:1 --redis-ca gone", 1, "gone: No such file or directory"),
        ("--redis rediss://127.0.0.1:1 --redis-key key", 2, "--redis-key needs --redis-cert"),
        ("--redis redis://127.0.0.1:1 --redis-ca ca", 2, "need a rediss:// URL"),
        ("--redis-cert certificate", 2, "need a rediss:// URL"),
    ],
)
def test_mistake_stops_the_start(launch, tmp_path, arguments, status, message):
    server = launch("fyke", "serve", "--listen", "127.0.0.1:0", *arguments.split(), cwd=tmp_path)
    assert server.wait() == status
    assert message in server.log
