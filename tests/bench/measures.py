"""The kinds of measurement. Each sets up its subject, and then takes one sample per round."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Protocol

import loads
import machine
import servers
from loads import Load, LoadError, Traffic
from servers import Program, Running
from support import (
    DEADLINE, HttpConnection, RedisServer, connect, format_request, sharing, wait_until,
)
from support.memcached import Client


@dataclass(frozen=True)
class Setting:
    redis: RedisServer
    seconds: float  # of a round


@dataclass(frozen=True)
class Sample:
    cost: float  # seconds, bytes or instructions, per unit of work
    memory: int | None = None
    columns: dict[str, float] = field(default_factory=dict)  # further figures, by heading


Sampler = Callable[[], Sample]


class Measure(Protocol):
    def prepare(self, setting: Setting) -> contextlib.AbstractContextManager[Sampler]: ...


def _columns(traffic: Traffic) -> dict[str, float]:
    rate = traffic.responses / traffic.seconds
    return {"Requests/s": rate, "p50 ms": traffic.p50 * 1e3, "p99 ms": traffic.p99 * 1e3}


@dataclass(frozen=True)
class Cpu:
    """CPU time under a load: of the server's processes, its first, Redis behind it, or all."""

    program: Program
    load: Load
    of: Literal["server", "master", "redis", "all"] = "server"

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server:
            for _ in range(self.program.warm_ups):
                self._sample(server, replace(setting, seconds=1))
            self._sample(server, setting)
            yield lambda: self._sample(server, setting)

    def _sample(self, server: Running, setting: Setting) -> Sample:
        with loads.connected(self.load, server.port, setting.seconds, setting.redis) as generator:
            everyone = server.pids
            pids = {"server": everyone, "master": [server.master], "redis": [setting.redis.pid]}
            pids["all"] = everyone + pids["redis"]
            before = machine.cpu_seconds(pids[self.of])
            traffic = generator.run()
            assert server.pids == everyone, "a process of the server was replaced"
            spent = machine.cpu_seconds(pids[self.of]) - before
            cost = spent / traffic.responses / self.load.units
            return Sample(cost, machine.memory_bytes(pids[self.of]), _columns(traffic))


@dataclass(frozen=True)
class Latency:
    """The 99.9th percentile at a fixed rate. A reload, if any, begins after a quarter of the run.

    Each round has a new server, or the last round's closed connections would use up the ports.
    """

    program: Program
    load: Load
    seconds: float
    reloads: bool

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        yield lambda: self._sample(setting.redis)

    def _sample(self, redis: RedisServer) -> Sample:
        with servers.start(self.program, redis) as server:
            with loads.connected(self.load, server.port, self.seconds) as generator:
                old = set(server.pids[1:])
                if self.reloads:
                    arguments = (self.program.reload_signal,)
                    threading.Timer(self.seconds / 4, server.process.signal, arguments).start()
                traffic = generator.run()
                if self.reloads and old & set(server.pids):
                    raise LoadError(f"the reload outlasted the load:\n{server.process.log}")
        losses = {"Reconnects": traffic.reconnects, "Retries": traffic.retries}
        return Sample(traffic.p999, columns=_columns(traffic) | losses)


@dataclass(frozen=True)
class Burst:
    """CPU time for connections that arrive together, each with one request.

    One CPU cannot connect faster than a server accepts, so the server is stopped while they gather.
    """

    program: Program
    load: Load
    of: Literal["server", "master"] = "server"

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server:
            self._sample(server, setting.seconds)
            yield lambda: self._sample(server, setting.seconds)

    def _sample(self, server: Running, seconds: float) -> Sample:
        pids = server.pids if self.of == "server" else [server.master]
        before, end, served = machine.cpu_seconds(pids), time.monotonic() + seconds, 0
        while time.monotonic() < end:
            self._burst(server)
            served += self.load.connections
        return Sample((machine.cpu_seconds(pids) - before) / served, machine.memory_bytes(pids))

    def _burst(self, server: Running) -> None:
        with contextlib.ExitStack() as stack:
            with machine.stopped(server.pids):
                clients = [
                    stack.enter_context(HttpConnection(f"127.0.0.1:{server.port}"))
                    for _ in range(self.load.connections)
                ]
                for client in clients:
                    client.send(self.load.request)
            for client in reversed(clients):
                response = client.response()
                if (response.status, response.body) != (200, self.load.body) or not client.at_end():
                    raise LoadError("a response is wrong")


@dataclass(frozen=True)
class Move:
    """CPU time that each open connection adds to a reload, in all of fyke's processes."""

    program: Program
    load: Load
    reloads: int  # in a row, so that the kernel's rounding of the old workers' time matters little

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server:
            yield lambda: self._sample(server)

    def _sample(self, server: Running) -> Sample:
        with loads.connected(self.load, server.port, 0) as generator:
            loaded = self._cost_of_reloads(server, self.load.connections)
            generator.run()  # fails unless every connection still works
        self._reload(server, connections=0)  # so that the closes do not count
        fixed = self._cost_of_reloads(server, connections=0)
        return Sample((loaded - fixed) / self.reloads / self.load.connections)

    def _cost_of_reloads(self, server: Running, connections: int) -> float:
        def spent() -> float:
            ended = machine.ended_children_cpu_seconds(server.master)
            return ended + machine.cpu_seconds(server.pids)

        before = spent()
        for _ in range(self.reloads):
            self._reload(server, connections)
        return spent() - before

    def _reload(self, server: Running, connections: int) -> None:
        _, old = server.pids
        assert server.process.reload() == "finished"
        wait_until(lambda: not Path(f"/proc/{old}").exists(), "the old worker to be reaped")
        _, new = server.pids
        wait_until(lambda: len(os.listdir(f"/proc/{new}/fd")) > connections, "the connections")


@dataclass(frozen=True)
class IdleMemory:
    """How much a new server grows for each connection that made a request and stays open."""

    program: Program
    load: Load

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        yield lambda: self._sample(setting)

    def _sample(self, setting: Setting) -> Sample:
        with servers.start(self.program, setting.redis) as server:
            with loads.connected(replace(self.load, connections=1), server.port, 0):
                before = machine.memory_bytes(server.pids)
                with loads.connected(self.load, server.port, 0):
                    after = machine.memory_bytes(server.pids)
        return Sample((after - before) / self.load.connections, after)


def _subscribe(server: Running, count: int, stack: contextlib.ExitStack) -> list[HttpConnection]:
    streams = []
    for _ in range(count):
        stream = stack.enter_context(HttpConnection(f"127.0.0.1:{server.port}"))
        stream.send(format_request("GET", "/subscribe/news", headers=loads.AUTHORIZATION))
        assert stream.head().status == 200
        assert stream.chunk() == b"data: subscribe,news,1\n\n"
        streams.append(stream)
    return streams


def _expect_hello(streams: list[HttpConnection]) -> None:
    for stream in streams:
        while (event := stream.chunk()) == b":\n\n":
            continue
        assert event == b"data: message,news,hello\n\n"


@dataclass(frozen=True)
class Deliveries:
    """CPU time to deliver an event to a subscriber. All have read one before the next is sent."""

    program: Program
    count: int

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server, contextlib.ExitStack() as stack:
            streams = _subscribe(server, self.count, stack)
            yield lambda: self._sample(server, streams, setting.seconds)

    def _sample(self, server: Running, streams: list[HttpConnection], seconds: float) -> Sample:
        request = format_request("POST", "/publish/news", b"hello", loads.AUTHORIZATION)
        pids, delivered = [server.master, *server.process.workers], 0  # without its Redis
        with HttpConnection(f"127.0.0.1:{server.port}") as publisher:
            before, end = machine.cpu_seconds(pids), time.monotonic() + seconds
            while not delivered or time.monotonic() < end:
                publisher.send(request)
                assert publisher.response().status == 200
                _expect_hello(streams)
                delivered += self.count
            cost = (machine.cpu_seconds(pids) - before) / delivered
        return Sample(cost, machine.memory_bytes(pids), {"Deliveries per CPU second": 1 / cost})


@dataclass(frozen=True)
class IdleSubscribers:
    """How much a new gateway grows for each stream of one channel, once it has had a message."""

    program: Program
    count: int

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        yield lambda: self._sample(setting.redis)

    def _sample(self, redis: RedisServer) -> Sample:
        with servers.start(self.program, redis) as server, contextlib.ExitStack() as stack:
            streams = _subscribe(server, 4 * self.program.workers, stack)
            before = machine.memory_bytes(server.pids)
            streams += _subscribe(server, self.count, stack)
            links = redis.call("PUBLISH", "news", "hello")
            assert links == self.program.workers, f"{links} links are subscribed"
            _expect_hello(streams)
            time.sleep(8)  # The pool holds on to the message's buffers for some seconds.
            after = machine.memory_bytes(server.pids)
        return Sample((after - before) / self.count, after)


@dataclass(frozen=True)
class SelfTimed:
    """A program that prints its own CPU seconds per unit of work."""

    command: tuple[str | Path, ...]

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        yield lambda: Sample(float(subprocess.check_output([*machine.pinned(), *self.command])))


@dataclass(frozen=True)
class Replacement:
    """The time from SIGKILL of a server's only worker to the answer on a new connection."""

    program: Program

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server:
            yield lambda: self._sample(server)

    def _sample(self, server: Running) -> Sample:
        time.sleep(1.1)  # A worker that dies within its first second is part of a crash loop.
        _, worker = server.pids
        start = time.perf_counter()
        os.kill(worker, signal.SIGKILL)
        with HttpConnection(f"127.0.0.1:{server.port}") as connection:
            connection.send(format_request("GET", "/"))
            assert connection.response().status == 200
            return Sample(time.perf_counter() - start)


@dataclass(frozen=True)
class Broadcast:
    """The bytes held in all the workers' pools while every member is part way through a message."""

    program: Program
    members: int
    size: int

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server, contextlib.ExitStack() as stack:

            def dial() -> socket.socket:
                return stack.enter_context(connect(f"127.0.0.1:{server.port}"))

            workers = list(sharing.on_each_worker(dial, self.program.workers).values())
            members = [sharing.Client(dial()) for _ in range(self.members)]
            for member in members:
                member.stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
                assert member.ask("join all") == "ok"
            yield lambda: self._sample(server, workers, members)

    def _sample(
        self, server: Running, workers: list[sharing.Client], members: list[sharing.Client]
    ) -> Sample:
        workers[0].tell(f"fill all {self.size}")
        for member in members:
            member.stream.recv(1, socket.MSG_PEEK)
        sample = Sample(sum(int(worker.ask("used")) for worker in workers),
                        machine.memory_bytes(server.pids))
        assert sample.cost > self.size, "the kernel took the whole message"
        for member in members:
            assert member.hear() == "x" * (self.size - 1), "a member got a wrong message"
        return sample


def _fill_cache(client: Client, keys: int, size: int) -> None:
    for first in range(0, keys, 1000):
        client.set({f"key{number}": b"v" * size for number in range(first, first + 1000)})


@dataclass(frozen=True)
class Memcaslap:
    """CPU time of a cache under memcaslap's default mix: 9 gets to each set, of 1 KiB."""

    program: Program
    connections: int
    keys: int  # that are stored first, to fill it
    shares_cpu: bool = False  # with memcaslap, so that neither can fill its time with small batches

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis, pinned=not self.shares_cpu) as server:
            with connect(f"127.0.0.1:{server.port}") as stream:
                _fill_cache(Client(stream), self.keys, 1024)
            yield lambda: self._sample(server, setting.seconds)

    def _sample(self, server: Running, seconds: float) -> Sample:
        command = ["memcaslap", f"-s127.0.0.1:{server.port}", "-T1", f"-c{self.connections}",
                   f"-t{max(1, round(seconds))}s", "-v0.01"]
        before = machine.cpu_seconds(server.pids)
        report = subprocess.check_output(command, text=True)
        spent = machine.cpu_seconds(server.pids) - before
        counts = {name: int(count) for name, count in re.findall(r"(\w+): (\d+)\s", report)}
        if counts["get_misses"] or counts["verify_failed"] or not counts["cmd_get"]:
            raise LoadError(f"values are missing or wrong:\n{report}")
        return Sample(spent / counts["Ops"], machine.memory_bytes(server.pids))


@dataclass(frozen=True)
class CacheReload:
    """The longest wait for a get while kv is reloaded, and the most memory that this adds."""

    program: Program
    keys: int
    size: int

    @contextlib.contextmanager
    def prepare(self, setting: Setting) -> Iterator[Sampler]:
        with servers.start(self.program, setting.redis) as server, contextlib.ExitStack() as stack:
            address = f"127.0.0.1:{server.port}"
            clients = [Client(stack.enter_context(connect(address))) for _ in range(4)]
            _fill_cache(clients[0], self.keys, self.size)
            yield lambda: self._sample(server, clients)

    def _sample(self, server: Running, clients: list[Client]) -> Sample:
        """Each get is of 64 keys, so that it nearly always meets a worker that is held up."""
        old, longest, number = server.pids[1:], 0.0, 0
        before = peak = machine.shared_memory_bytes()
        os.kill(server.master, signal.SIGHUP)
        end = time.monotonic() + DEADLINE
        while time.monotonic() < end:
            number += 1
            keys = [f"key{(number * 64 + i) % self.keys}" for i in range(64)]
            start = time.perf_counter()
            found = clients[number % len(clients)].gets(*keys)
            longest = max(longest, time.perf_counter() - start)
            peak = max(peak, machine.shared_memory_bytes())
            if len(found) != len(keys):
                raise LoadError("keys are missing")
            if old and not any(Path(f"/proc/{pid}").exists() for pid in old):
                old, end = [], time.monotonic() + 1  # for the others to unmap their arenas
        if old or clients[0].stats()["curr_items"] != self.keys:
            raise LoadError(f"the reload did not keep every key:\n{server.process.log}")
        return Sample(longest, peak - before)
