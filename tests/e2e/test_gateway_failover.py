"""One address in front of a primary and its replica, which swap roles."""

import pytest

from support import wait_until
from support.admin import ADMIN, Admin
from support.cluster import RedisCluster
from support.gateway import GatewayClient, error_of, json_of, result_of, subscribed, to_json
from support.tcp_proxy import TcpProxy

PATIENT = ("--redis-timeout", "10m")


class Pair:
    def __init__(self, start_redis):
        self.old, self.new = (start_redis("--repl-diskless-sync-delay", 0) for _ in range(2))
        self.proxy = TcpProxy(self.old.address)

    def demote(self):
        self.old.call("REPLICAOF", "127.0.0.1", self.new.port)

    def move_address(self):
        self.proxy.target = self.new.address

    def rejections(self):
        return self.old.call("INFO", "errorstats").count(b"errorstat_READONLY")


@pytest.fixture
def pair(start_redis, cleanup):
    pair = Pair(start_redis)
    cleanup.callback(pair.proxy.close)
    return pair


def connected(gateway):
    client = GatewayClient(gateway)
    assert client.call("PING") == "PONG"
    return client


@pytest.mark.parametrize(
    "target, body, expected",
    [
        ("/", ["INCR", "n"], {"result": 1}),
        ("/pipeline", [["GET", "n"], ["INCR", "n"], ["GET", "n"]], [None, 1, "1"]),
        ("/multi-exec", [["GET", "n"], ["INCR", "n"], ["GET", "n"]], [None, 1, "1"]),
    ],
)
def test_rejected_write_runs_once_when_the_address_follows(
    start_gateway, pair, target, body, expected
):
    client = connected(start_gateway(pair.proxy.url, *PATIENT))
    pair.demote()
    client.connection.send(client.format("POST", target, to_json(body)))
    wait_until(lambda: pair.rejections() and pair.proxy.connections > 2, "a retry in vain")
    pair.move_address()

    answer = json_of(client.connection.response())
    assert (answer if target == "/" else [each["result"] for each in answer]) == expected
    assert pair.new.call("GET", "n") == b"1"


def test_write_is_not_retried_once_a_later_command_has_run(start_gateway, pair):
    client = connected(start_gateway(pair.proxy.url, *PATIENT))
    pair.demote()
    pair.move_address()
    commands = [["INCR", "first"], ["PUBLISH", "c", "x"], ["INCR", "last"]]
    first, published, last = json_of(client.post("/pipeline", commands))
    assert "READONLY" in first["error"] and last == {"result": 1}
    assert "for its subscribers only" in published["error"]
    assert pair.new.call("MGET", "first", "last") == [None, b"1"]
    assert b"cmdstat_publish" not in pair.new.call("INFO", "commandstats")


def test_script_that_meets_a_replica_is_not_run_again(start_gateway, pair):
    client = connected(start_gateway(pair.proxy.url, *PATIENT))
    pair.demote()
    pair.move_address()
    script = ["EVAL", "return redis.call('INCR', KEYS[1])", 1, "n"]
    wait_until(lambda: client.post("/", script).status == 200, "the link to follow")
    assert pair.new.call("GET", "n") == b"1"


def test_primary_that_stays_demoted_is_unhealthy_and_serves_reads(start_gateway, pair):
    gateway = start_gateway(pair.proxy.url, "--redis-timeout", "1s", *ADMIN)
    client = connected(gateway)
    pair.demote()
    assert "READONLY" in error_of(client.get("/incr/n"), 503)
    assert "READONLY" in Admin(gateway).health()[1]
    wait_until(lambda: client.get("/get/n").status == 200, "a read")
    assert gateway.log.count("cannot serve") == 1

    pair.move_address()
    wait_until(lambda: Admin(gateway).health()[0] == 200, "health")
    assert client.call("INCR", "n") == 1


def test_blocking_command_follows(start_gateway, pair):
    client = connected(start_gateway(pair.proxy.url, *PATIENT))
    client.connection.send(client.format("GET", "/blpop/list/0"))
    wait_until(lambda: pair.old.statistic("blocked_clients"), "it to block")
    pair.demote()
    wait_until(pair.rejections, "a retry in vain")
    pair.move_address()
    pair.new.call("RPUSH", "list", "x")
    assert result_of(client.connection.response()) == ["list", "x"]


@pytest.mark.parametrize("event", ["demotion", "lost link"])
def test_subscribing_and_tracking_links_follow(start_gateway, pair, event):
    gateway = start_gateway(pair.proxy.url, "--cache", "*", *PATIENT)
    client, stream = connected(gateway), subscribed(gateway, "c")
    channels = ["c", "__redis__:invalidate"]
    wait_until(lambda: pair.old.call("PUBSUB", "NUMSUB", *channels)[1::2] == [1, 1], "both links")

    pair.move_address()
    if event == "demotion":
        pair.demote()
    else:
        pair.old.call("CLIENT", "KILL", "TYPE", "normal")
    wait_until(lambda: pair.new.call("PUBSUB", "NUMSUB", *channels)[1::2] == [1, 1], "both to move")
    assert stream.next().startswith("error,c,")
    assert client.call("PUBLISH", "c", "x") == 1
    assert stream.next() == "message,c,x"


def test_replica_given_on_purpose_serves_reads_on_few_connections(start_gateway, pair):
    pair.new.call("SET", "k", "v")
    pair.demote()
    wait_until(lambda: b"link_status:up" in pair.old.call("INFO", "replication"), "the copy")
    gateway = start_gateway(pair.proxy.url, *PATIENT, *ADMIN)
    client = connected(gateway)
    for _ in range(100):
        assert "READONLY" in error_of(client.get("/incr/n"), 400)
        assert client.call("GET", "k") == "v"
    assert pair.proxy.connections < 15
    assert Admin(gateway).health()[0] == 200
    assert "cannot serve" not in gateway.log


def test_only_master_of_a_cluster_is_left_once_it_was_reset(start_gateway, cleanup, tmp_path):
    cluster = cleanup.enter_context(RedisCluster(tmp_path)).start(1, replicated=True)
    (old,), (new,) = cluster.masters, cluster.replicas
    old.call("SET", "k", "v")  # a replica that has copied nothing is not listed
    wait_until(lambda: len(old.call("CLUSTER", "SLOTS")[0]) == 4, "the replica to be listed")
    client = connected(start_gateway(old.url))
    new.call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: old.call("ROLE")[0] == b"slave", "the failover")
    new.call("CLUSTER", "FORGET", cluster.id_of(old))
    old.call("CLUSTER", "RESET")
    wait_until(lambda: client.get("/incr/n").status == 200, "the new master to be found")
    assert new.call("GET", "n") == b"1"


def test_stream_that_moves_after_a_failover_gets_an_error_event(start_gateway, pair):
    gateway = start_gateway(pair.proxy.url)
    stream = subscribed(gateway, "c")
    pair.demote()
    gateway.wait_for_log("has become a replica")
    assert gateway.reload() == "finished"
    assert stream.next().startswith("error,c,")


@pytest.mark.parametrize("starts_at_the_replica", [False, True])
def test_publish_at_a_replica_is_not_confirmed_and_the_primary_is_found(
    start_gateway, pair, starts_at_the_replica
):
    if starts_at_the_replica:
        pair.demote()
    client = connected(start_gateway(pair.proxy.url))
    pair.demote()
    assert "replica" in error_of(client.get("/publish/c/x"), 503)
    assert "replica" in error_of(client.post("/multi-exec", [["PUBLISH", "c", "x"]]), 503)
    pair.move_address()
    wait_until(lambda: client.get("/publish/c/x").status == 200, "the new primary")
    assert b"cmdstat_publish:calls=" in pair.new.call("INFO", "commandstats")
