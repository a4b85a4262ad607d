"""A data folder, a token and configuration files of release 0.1.0 open whole.

In release-0.1.0/, `data` is what that release left with Redis 7.0 after it had run BEFORE_REWRITE,
a rewrite of the AOF and AFTER_REWRITE. test_release_programs.py checks that it takes the files too.
"""

import json
import shutil

import pytest

from support import ROOT, HttpConnection, RedisClient, free_port
from support.gateway import GatewayClient, error_of, result_of
from support.private_redis import call_directly
from support.redis import server_version
from support.tls import HttpsConnection, make_identity, trusting

FILES = ROOT / "tests/e2e/release-0.1.0"
TOKEN = (FILES / "data/token").read_text().strip()
YEAR_2100 = 4102444800

BEFORE_REWRITE = [
    ["SET", "text", "naïve\r\n\0"],
    ["SET", "expiring", "1", "EXAT", YEAR_2100],
    ["SET", "deleted", "1"],
    ["RPUSH", "list", "a", "b"],
    ["HSET", "hash", "field", "value"],
    ["SADD", "set", "member"],
    ["ZADD", "sorted", 1.5, "member"],
    ["XADD", "stream", "1-1", "field", "value"],
]
AFTER_REWRITE = [
    ["DEL", "deleted"],
    ["RPUSH", "list", "c"],
    ["EVAL", "return redis.call('INCRBY', KEYS[1], 42)", 1, "counter"],
]
READS = [
    (["DBSIZE"], 8),
    (["GET", "text"], "naïve\r\n\0"),
    (["EXPIRETIME", "expiring"], YEAR_2100),
    (["LRANGE", "list", 0, -1], ["a", "b", "c"]),
    (["HGETALL", "hash"], ["field", "value"]),
    (["SMEMBERS", "set"], ["member"]),
    (["ZSCORE", "sorted", "member"], "1.5"),
    (["XRANGE", "stream", "-", "+"], [["1-1", ["field", "value"]]]),
    (["GET", "counter"], "42"),
]

needs_redis_7 = pytest.mark.skipif(server_version() < (7,), reason="Redis 7.0 wrote the data")


@pytest.fixture
def folder(tmp_path_factory):
    """A copy of the files, with the modes that git does not keep."""
    path = shutil.copytree(FILES, tmp_path_factory.mktemp("old"), dirs_exist_ok=True)
    (path / "data").chmod(0o700)
    (path / "data/token").chmod(0o600)
    return path


def assert_whole(server):
    client = GatewayClient(server, TOKEN)
    assert [(command, client.call(*command)) for command, _ in READS] == READS


@needs_redis_7
def test_the_default_folder_is_found_and_keeps_its_data_and_token(serve, folder, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    data = shutil.copytree(folder / "data", tmp_path / "fyke" / address)
    for _ in range(2):
        server = serve("fyke", "--workers", 1, listen=address, env={"XDG_STATE_HOME": tmp_path})
        assert_whole(server)
        assert call_directly(data, "CONFIG", "GET", "appendfsync")[1] == b"always"
        server.stop()
        assert not server.complaints
    assert (data / "token").read_bytes() == (FILES / "data/token").read_bytes()


@needs_redis_7
def test_a_file_for_the_private_redis_has_its_effect(serve, folder):
    server = serve("fyke", "serve", "--config", folder / "private-redis.conf", listen=None)
    assert_whole(server)
    assert len(server.wait_for_workers(2)) == 2
    assert int((folder / "fyke.pid").read_text()) == server.pid
    assert f"unix:{folder}/fyke.sock" in server.addresses
    with HttpConnection(f"unix:{folder}/admin.sock") as admin:
        assert admin.request("GET", "/healthz").status == 200

    for token in "with ; and # in it", "5OKyx1Qm0b2VgJ7d":
        reader = GatewayClient(server, token)
        assert reader.call("GET", "counter") == "42"
        assert error_of(reader.post("/", ["DEL", "counter"]), 403)

    client = GatewayClient(server, TOKEN)
    assert client.call("CONFIG", "GET", "appendonly") == ["appendonly", "yes"]
    response = client.get("/ping", {"Origin": "http://localhost:3000"})
    assert response.headers["access-control-allow-origin"] == "http://localhost:3000"
    assert client.post("/", ["ECHO", "x" * 4096]).status == 413

    server.wait_for_log('"status":413')
    server.stop()
    levels = {json.loads(line)["level"] for line in server.log.splitlines()}
    assert "info" in levels and "error" not in levels


def test_a_file_for_tls_and_secrets_has_its_effect(serve, start_redis, folder):
    authority = make_identity(folder, "authority")
    identity = make_identity(folder, "server", authority)
    port = free_port()
    redis = start_redis(
        *["--tls-port", port, "--tls-ca-cert-file", authority.certificate],
        *["--tls-cert-file", identity.certificate, "--tls-key-file", identity.key],
    )
    (folder / "redis.url").write_text(f"rediss://localhost:{port}\n")
    (folder / "other.url").write_text(f"rediss://localhost:{port}/1\n")
    for name in "full", "reader", "other":
        (folder / f"{name}.token").write_text(f"the-{name}-token-of-the-test\n")

    config = folder / "own-redis.conf"
    server = serve("fyke", "serve", "--config", config, listen=None, env={"HOME": folder})
    context = trusting(authority)
    context.load_cert_chain(identity.certificate, identity.key)
    with HttpsConnection(server.address, context) as connection:

        def get(name, target):
            headers = {"Authorization": f"Bearer the-{name}-token-of-the-test"}
            return result_of(connection.request("GET", target, None, headers))

        assert get("full", "/set/key/0") == get("other", "/set/key/1") == "OK"
        assert get("reader", "/get/key") == "0"
    with RedisClient(redis.address) as client:
        client.call("SELECT", 1)
        assert client.call("GET", "key") == b"1"
