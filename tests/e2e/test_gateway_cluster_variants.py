"""Clusters that differ from Redis's own: one with several databases, and hosted ones."""

import pytest

from support.cluster import SLOTS, RedisCluster
from support.gateway import GatewayClient
from support.redis import server_version
from support.unruly_redis import UnrulyRedis


def bulk(text):
    return f"${len(text)}\r\n{text}\r\n"


@pytest.fixture
def mock_cluster(cleanup, redis):
    """The seed and the only master of a cluster. Both are proxies to `redis`, which is none."""
    seed, master = UnrulyRedis(redis), UnrulyRedis(redis)
    port = master.url.rpartition(":")[2]
    slots = f"*1\r\n*3\r\n:0\r\n:{SLOTS - 1}\r\n*2\r\n{bulk('127.0.0.1')}:{port}\r\n"
    nodes = f"id 127.0.0.1:{port}@1 myself,master - 0 0 1 connected 0-{SLOTS - 1}\n"
    for node in (seed, master):
        cleanup.callback(node.close)
        node.repeats_lies = True
        node.misanswer("SLOTS", slots.encode())
        node.misanswer("NODES", bulk(nodes).encode())
    return seed, master


def keys_in(server, database):
    with server.client() as direct:
        direct.call("SELECT", database)
        return direct.call("KEYS", "*")


def test_every_node_gets_the_database_of_the_url(start_gateway, mock_cluster, redis):
    redis.call("SET", "bystander", 1)
    client = GatewayClient(start_gateway(f"{mock_cluster[0].url}/2"))
    client.call("SET", "k", "v")
    assert keys_in(redis, 2) == [b"k"]
    client.call("FLUSHDB")
    assert (keys_in(redis, 0), keys_in(redis, 2)) == ([b"bystander"], [])


@pytest.mark.skipif(server_version("valkey") < (9,), reason="needs a cluster with databases")
def test_flush_of_a_real_cluster_keeps_to_its_database(start_gateway, tmp_path):
    with RedisCluster(tmp_path, ["--cluster-databases", 16]) as cluster:
        masters = cluster.start().masters
        client = GatewayClient(start_gateway(f"{masters[0].url}/2"))
        for master in masters:
            master.call("SET", cluster.key_on(master), 1)
            client.call("SET", cluster.key_on(master, "own"), 1)
        assert [len(keys_in(master, 2)) for master in masters] == [1, 1, 1]
        client.call("FLUSHDB")
        assert [len(keys_in(master, 0)) for master in masters] == [1, 1, 1]
        assert [keys_in(master, 2) for master in masters] == [[], [], []]


def test_scan_takes_cursors_that_use_all_64_bits(start_gateway, mock_cluster):
    seed, master = mock_cluster
    largest = str(2**64 - 1)
    master.misanswer("first*", f"*2\r\n{bulk(largest)}*1\r\n{bulk('a')}".encode())
    master.misanswer(largest, f"*2\r\n{bulk('0')}*1\r\n{bulk('b')}".encode())
    client = GatewayClient(start_gateway(seed.url))
    cursor, page = client.call("SCAN", 0, "MATCH", "first*")
    assert page == ["a"]
    assert client.call("SCAN", cursor) == ["0", ["b"]]
