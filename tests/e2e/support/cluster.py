"""A real Redis Cluster on loopback, and the steps by which a slot is moved."""

import binascii
import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from .network import free_port, reserve_port
from .redis import Argument, RedisServer
from .waiting import wait_until

SLOTS = 16384


def slot_of(key: str) -> int:
    """For a key without braces, or for a hash tag's contents."""
    return binascii.crc_hqx(key.encode(), 0) % SLOTS


def free_node_port() -> int:
    """Redis 6 always has a node's cluster bus 10,000 ports above the node's own."""
    while True:
        with contextlib.suppress(OSError):
            return reserve_port(free_port() - 10000)


class RedisCluster(contextlib.ExitStack):
    """Its masters share the slots evenly. Leaving the with block ends every node."""

    def __init__(self, folder: Path, options: Sequence[Argument] = ()) -> None:
        super().__init__()
        self.masters: list[RedisServer] = []
        self.replicas: list[RedisServer] = []
        self._folder = folder
        self._options = options
        self._numbers = itertools.count()

    def start(self, masters: int = 3, replicated: bool = False) -> "RedisCluster":
        self.masters = [self._start_node() for _ in range(masters)]
        self.replicas = [self._start_node() for _ in range(masters if replicated else 0)]
        for index, master in enumerate(self.masters):
            first, end = index * SLOTS // masters, (index + 1) * SLOTS // masters
            master.call("CLUSTER", "ADDSLOTS", *range(first, end))
        for epoch, node in enumerate(self._nodes, 1):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        self._introduce()
        for replica, master in zip(self.replicas, self.masters):
            replica.call("CLUSTER", "REPLICATE", self.id_of(master))
        wait_until(self._is_ready, "the cluster to form")
        return self

    def add_master(self) -> RedisServer:
        """One with no slots."""
        self.masters.append(self._start_node())
        self._introduce()
        wait_until(self._is_ready, "the new node to join")
        return self.masters[-1]

    def id_of(self, node: RedisServer) -> str:
        return str(node.call("CLUSTER", "MYID").decode())

    def key_on(self, master: RedisServer, prefix: str = "key") -> str:
        """A key that the master serves, by its own account."""
        ranges = [each for each in master.call("CLUSTER", "SLOTS") if each[2][1] == master.port]
        keys = (f"{prefix}{number}" for number in itertools.count())
        return next(key for key in keys if any(a <= slot_of(key) <= b for a, b, *_ in ranges))

    def begin_move(self, slot: int, source: RedisServer, target: RedisServer) -> None:
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self.id_of(source))
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self.id_of(target))

    def move_key(self, key: Argument, source: RedisServer, target: RedisServer) -> None:
        source.call("MIGRATE", "127.0.0.1", target.port, key, 0, 20000)

    def finish_move(self, slot: int, source: RedisServer, target: RedisServer) -> None:
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 100):
            for key in keys:
                self.move_key(key, source, target)
        for master in dict.fromkeys([target, source, *self.masters]):
            master.call("CLUSTER", "SETSLOT", slot, "NODE", self.id_of(target))
        # A next owner that has not heard this epoch may take none higher, and so lose its slot.
        epoch = self._epoch_of(target, seen_by=target)
        wait_until(
            lambda: all(self._epoch_of(target, seen_by=each) >= epoch for each in self.masters),
            "the masters to hear of the move",
        )

    def move_slot(self, slot: int, source: RedisServer, target: RedisServer) -> None:
        self.begin_move(slot, source, target)
        self.finish_move(slot, source, target)

    @property
    def _nodes(self) -> list[RedisServer]:
        return self.masters + self.replicas

    def _epoch_of(self, node: RedisServer, seen_by: RedisServer) -> int:
        rows = map(str.split, seen_by.call("CLUSTER", "NODES").decode().splitlines())
        return {row[0]: int(row[6]) for row in rows}[self.id_of(node)]

    def _start_node(self) -> RedisServer:
        folder = self._folder / f"node{next(self._numbers)}"
        folder.mkdir()
        options: list[Argument] = ["--cluster-enabled", "yes"]
        options += ["--cluster-node-timeout", 2000, "--repl-diskless-sync-delay", 0]
        options += ["--cluster-allow-replica-migration", "no", *self._options]
        node = RedisServer(folder, options, free_node_port())
        self.callback(node.stop)
        node.start()
        return node

    def _introduce(self) -> None:
        for node, other in itertools.combinations(self._nodes, 2):
            node.call("CLUSTER", "MEET", "127.0.0.1", other.port)
        ids = [self.id_of(node).encode() for node in self._nodes]

        def all_have_met() -> bool:
            views = [node.call("CLUSTER", "NODES") for node in self._nodes]
            return all(each in view and b"handshake" not in view for view in views for each in ids)

        wait_until(all_have_met, "the nodes to meet")

    def _is_ready(self) -> bool:
        return all(
            b"cluster_state:ok" in node.call("CLUSTER", "INFO")
            and node.call("CLUSTER", "NODES").count(b"slave") == len(self.replicas)
            for node in self._nodes
        ) and all(b"link_status:up" in node.call("INFO", "replication") for node in self.replicas)
