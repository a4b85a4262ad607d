"""A Redis that answers, but cannot serve: what clients, /healthz, check and reload make of it."""

import subprocess
from pathlib import Path

import pytest

from support import RedisError, free_port, wait_until
from support.admin import ADMIN, Admin
from support.cluster import RedisCluster
from support.commands import Commands
from support.gateway import TOKEN, GatewayClient, error_of, json_of
from support.network import connect
from support.redis import server_version
from support.unruly_redis import UnrulyRedis

ENDLESS = "while true do end"
QUICK_TO_BUSY = ("--lua-time-limit", 10)


@pytest.fixture
def fyke(environment):
    return Commands("fyke", environment)


@pytest.fixture
def start_cluster(cleanup, tmp_path):
    def start_cluster(masters, *options):
        return cleanup.enter_context(RedisCluster(tmp_path, options)).start(masters)

    return start_cluster


def says(redis, code, *command):
    try:
        redis.call(*command)
    except RedisError as error:
        return str(error).startswith(code)
    return False


def make_busy(redis):
    with connect(redis.address) as link:
        link.sendall(f'EVAL "{ENDLESS}" 0\r\n'.encode())
        wait_until(lambda: says(redis, "BUSY", "PING"), "the script to run")
    return lambda: redis.call("SCRIPT", "KILL")


def make_masterdown(redis):
    redis.call("CONFIG", "SET", "replica-serve-stale-data", "no")
    return lambda: redis.call("CONFIG", "SET", "replica-serve-stale-data", "yes")


def make_misconf(redis):
    folder = redis.call("CONFIG", "GET", "dir")[1].decode()
    Path(folder, "dump.rdb", "in the way").mkdir(parents=True)
    redis.call("CONFIG", "SET", "save", "3600 1")
    redis.call("BGSAVE")
    wait_until(lambda: says(redis, "MISCONF", "PING"), "the save to fail")
    return lambda: redis.call("CONFIG", "SET", "save", "")


def wait_for_health(gateway, status, word=""):
    def matches():
        code, reason = Admin(gateway).health()
        return code == status and word in reason

    wait_until(matches, f"/healthz to say {status} {word}")


@pytest.mark.parametrize(
    "code, make, kind",
    [
        ("BUSY", make_busy, "single"),
        ("BUSY", make_busy, "cluster"),
        ("MISCONF", make_misconf, "single"),
        ("MISCONF", make_misconf, "cluster"),
        ("MASTERDOWN", make_masterdown, "replica"),
    ],
)
def test_state_is_503_unhealthy_and_logged_once(
    start_gateway, start_redis, start_cluster, fyke, code, make, kind
):
    options = ("--replicaof", "127.0.0.1", free_port()) if kind == "replica" else QUICK_TO_BUSY
    redis = start_cluster(1, *options).masters[0] if kind == "cluster" else start_redis(*options)
    gateway = start_gateway(redis.url, *ADMIN)
    client = GatewayClient(gateway)
    assert client.call("GET", "k") is None
    command = ["GET", "k"] if kind == "replica" else ["INCR", "n"]

    mend = make(redis)
    assert code in error_of(client.post("/", command), 503)
    assert code in error_of(client.post("/multi-exec", [command]), 503)
    wait_for_health(gateway, 503, code)
    script = ["EVAL", "return redis.call(ARGV[1], KEYS[1])", 1, command[1], command[0]]
    assert code in error_of(client.post("/", script), 503)
    check = fyke("check", "--redis", redis.url)
    assert check.status == 1 and code in check.err

    mend()
    wait_for_health(gateway, 200)
    assert json_of(client.post("/", command))["result"] in (None, 1)
    assert [code in line for line in gateway.log.splitlines() if "cannot serve" in line] == [True]


def test_loading_is_503_and_unhealthy(start_gateway, redis, cleanup):
    unruly = UnrulyRedis(redis)
    cleanup.callback(unruly.close)
    unruly.repeats_lies = True
    unruly.misanswer("PING", b"-LOADING Redis is loading the dataset in memory\r\n")
    gateway = start_gateway(unruly.url, "--redis-timeout", "500ms", *ADMIN)
    wait_for_health(gateway, 503, "LOADING")
    assert "LOADING" in error_of(GatewayClient(gateway).get("/incr/n"), 503)
    assert gateway.log.count("LOADING") == 1

    unruly.repeats_lies = False
    wait_for_health(gateway, 200)
    assert redis.call("EXISTS", "n") == 0


@pytest.mark.parametrize("code", ["READONLY", "BUSY", "LOADING", "MISCONF", "MASTERDOWN"])
def test_error_of_a_script_is_its_own(start_gateway, redis, code):
    gateway = start_gateway(redis.url, *ADMIN)
    client = GatewayClient(gateway)
    script = f"redis.call('INCR', KEYS[1]) return redis.error_reply('{code} says the script')"
    assert code in error_of(client.post("/", ["EVAL", script, 1, "n"]), 400)
    assert client.call("GET", "n") == "1"
    assert Admin(gateway).health()[0] == 200 and "cannot serve" not in gateway.log


@pytest.mark.parametrize(
    "url, reason",
    [
        ("redis://{}", "password"),
        ("redis://:wrong@{}", "WRONGPASS"),
        ("redis://:right@{}/99", "database"),
    ],
)
def test_health_names_why_there_is_no_link(start_gateway, start_redis, url, reason):
    redis = start_redis("--requirepass", "right")
    wait_for_health(start_gateway(url.format(redis.address), *ADMIN), 503, reason)


@pytest.mark.parametrize("path, reloads", [("/1", False), ("/1", True), ("/0", True)])
def test_kill_gets_past_an_endless_script(start_gateway, start_redis, path, reloads):
    redis = start_redis(*QUICK_TO_BUSY)
    gateway = start_gateway(redis.url + path, "--redis-timeout", "10m", *ADMIN)
    hog = GatewayClient(gateway)
    if reloads:
        make_busy(redis)
        assert gateway.reload() == "finished"
    else:
        hog.connection.send(hog.format("POST", "/", f'["EVAL", "{ENDLESS}", 0]'.encode()))
    wait_for_health(gateway, 503, "BUSY")
    assert "BUSY" in error_of(GatewayClient(gateway).get("/get/k"), 503)

    assert json_of(GatewayClient(gateway).post("/pipeline", [["script", "kill"]])) == [
        {"result": "OK"}
    ]
    wait_for_health(gateway, 200)
    assert GatewayClient(gateway).call("INCR", "n") == 1


def test_kill_without_a_table_needs_the_full_token(start_gateway, start_redis):
    redis = start_redis(*QUICK_TO_BUSY)
    make_busy(redis)
    gateway = start_gateway(redis.url, "--read-only-token", "reader")
    error_of(GatewayClient(gateway, "reader").get("/script/kill"), 503)
    assert says(redis, "BUSY", "PING")


def test_kill_finds_the_busy_node_of_a_cluster(start_gateway, start_cluster):
    cluster = start_cluster(2, *QUICK_TO_BUSY)
    gateway = start_gateway(cluster.masters[0].url, "--redis-timeout", "10m")
    hog, key = GatewayClient(gateway), cluster.key_on(cluster.masters[1])
    hog.connection.send(hog.format("POST", "/", f'["EVAL", "{ENDLESS}", 1, "{key}"]'.encode()))
    wait_until(lambda: says(cluster.masters[1], "BUSY", "PING"), "the script to run")
    assert GatewayClient(gateway).call("SCRIPT", "KILL") == "OK"
    assert "killed" in error_of(hog.connection.response(), 400)


@pytest.mark.skipif(server_version() < (7,), reason="functions came with Redis 7")
def test_kill_gets_past_an_endless_function(start_gateway, start_redis):
    redis = start_redis(*QUICK_TO_BUSY)
    library = f"#!lua name=lib\nredis.register_function('spin', function() {ENDLESS} end)"
    redis.call("FUNCTION", "LOAD", library)
    gateway = start_gateway(redis.url + "/1", "--redis-timeout", "10m")
    hog = GatewayClient(gateway)
    hog.connection.send(hog.format("POST", "/", b'["FCALL", "spin", 0]'))
    wait_until(lambda: says(redis, "BUSY", "PING"), "the function to run")
    assert GatewayClient(gateway).call("FUNCTION", "KILL") == "OK"
    assert "killed" in error_of(hog.connection.response(), 400)


def test_too_few_replicas_is_503_for_writes_alone(start_gateway, start_redis):
    redis = start_redis("--min-replicas-to-write", 1)
    gateway = start_gateway(redis.url, *ADMIN)
    client = GatewayClient(gateway)
    assert "NOREPLICAS" in error_of(client.post("/", ["INCR", "n"]), 503)
    assert "NOREPLICAS" in error_of(client.post("/multi-exec", [["INCR", "n"]]), 503)
    assert client.call("GET", "n") is None
    assert Admin(gateway).health()[0] == 200

    redis.call("CONFIG", "SET", "min-replicas-to-write", 0)
    assert client.call("INCR", "n") == 1


def test_cluster_that_refuses_every_key_is_unhealthy(start_gateway, start_cluster):
    (master,) = start_cluster(1).masters
    master.call("CONFIG", "SET", "cluster-require-full-coverage", "yes")
    master.call("CLUSTER", "DELSLOTS", 0)
    gateway = start_gateway(master.url, *ADMIN)
    wait_for_health(gateway, 503, "CLUSTERDOWN")
    assert "CLUSTERDOWN" in error_of(GatewayClient(gateway).get("/get/k"), 503)

    master.call("CONFIG", "SET", "cluster-require-full-coverage", "no")
    wait_for_health(gateway, 200)
    assert GatewayClient(gateway).call("GET", "k") is None


def test_sentinel_is_named(start_gateway, fyke, cleanup, tmp_path):
    port = free_port()
    (tmp_path / "sentinel.conf").write_text(f"bind 127.0.0.1\nport {port}\n")
    command = ["redis-server", "sentinel.conf", "--sentinel"]
    sentinel = cleanup.enter_context(subprocess.Popen(command, cwd=tmp_path))
    cleanup.callback(sentinel.kill)

    gateway = start_gateway(f"redis://127.0.0.1:{port}", *ADMIN)
    wait_for_health(gateway, 503, "Sentinel")
    assert "Sentinel" in error_of(GatewayClient(gateway).get("/set/k/v"), 503)
    check = fyke("check", "--redis", f"redis://127.0.0.1:{port}")
    assert check.status == 1 and "Sentinel" in check.err


def test_server_older_than_6_2_is_named(start_gateway, fyke, redis, cleanup):
    unruly = UnrulyRedis(redis)
    cleanup.callback(unruly.close)
    unruly.repeats_lies = True
    unruly.misanswer("HELLO", b"-ERR wrong number of arguments for 'hello' command\r\n")
    unruly.misanswer("INFO", b"$32\r\n# Server\r\nredis_version:6.0.16\r\n\r\n")
    check = fyke("check", "--redis", unruly.url)
    assert check.status == 1 and "6.0.16 is too old" in check.err
    assert "6.2" in error_of(GatewayClient(start_gateway(unruly.url)).get("/set/k/v"), 503)


def test_check_tries_every_node_and_every_slot(fyke, start_cluster):
    first, second = start_cluster(2).masters
    assert fyke("check", "--redis", first.url).status == 0

    second.call("ACL", "SETUSER", "default", "-command")
    check = fyke("check", "--redis", first.url)
    assert check.status == 1 and second.address in check.err and "+command" in check.err

    first.call("CLUSTER", "DELSLOTS", 0, 1)
    check = fyke("check", "--redis", first.url)
    assert check.status == 1 and "2 of its slots" in check.err


@pytest.mark.parametrize(
    "url, cause", [("redis://:wrong@{}", "WRONGPASS"), ("redis://:right@{}/99", "out of range")]
)
def test_reload_to_settings_that_redis_refuses_is_undone(serve, start_redis, tmp_path, url, cause):
    redis, file = start_redis("--requirepass", "right"), tmp_path / "url"
    file.write_text(f"redis://:right@{redis.address}")
    gateway = serve("fyke", "serve", "--redis-file", file, "--token", TOKEN, "--workers", 1)
    file.write_text(url.format(redis.address))
    assert gateway.reload() != "finished"
    assert cause in gateway.log
    assert GatewayClient(gateway).call("INCR", "n") == 1

    redis.stop()
    assert gateway.reload() == "finished"
