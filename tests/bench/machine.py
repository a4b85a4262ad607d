"""The machine: which CPUs run what, what processes have used, and what is installed."""

import contextlib
import os
import platform
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from support import BUILD

CPUS = sorted(os.sched_getaffinity(0))
LOAD_CPU = CPUS[-1]

PEER_PACKAGES = {
    "nginx": "nginx",
    "HAProxy": "haproxy",
    "h2o": "libh2o-evloop-dev",
    "libuv": "libuv1-dev",
    "webdis": "webdis",
    "memcached": "memcached",
    "mimalloc": "libmimalloc-dev",
    "Redis": "redis-server",
}


def pinned(workers: int = 1) -> list[str]:
    """A prefix that keeps a command off the load's CPU, on one CPU per worker at most."""
    cpus = (CPUS[:-1] or CPUS)[:workers]
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


@contextlib.contextmanager
def stopped(pids: list[int]) -> Iterator[None]:
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in reversed(pids):
            os.kill(pid, signal.SIGCONT)


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and system time of all their threads. /proc/PID/stat would round it to 10 ms."""
    # Python lacks clock_getcpuclockid(), which on Linux is this expression.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def ended_children_cpu_seconds(pid: int) -> float:
    """User and system time of the children that a process has reaped, to within 20 ms."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")


def memory_bytes(pids: Iterable[int]) -> int:
    """Their resident private and shared memory, each page counted once, without mapped files."""
    text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return 1024 * sum(map(int, re.findall(r"^Pss_(?:Anon|Shmem): +(\d+) kB", text, re.MULTILINE)))


def shared_memory_bytes() -> int:
    """Of the whole machine, so that it includes the arena of a worker that has ended."""
    return 1024 * int(re.findall(r"^Shmem: +(\d+)", Path("/proc/meminfo").read_text(), re.M)[0])


def describe() -> str:
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = [
        _first_line(str(BUILD / "fyke"), "--version"),
        _first_line(*os.environ.get("CC", "cc").split(), "--version"),
        _first_line("java", "--version"),
        _first_line("java", "NettyServer"),
        *(f"{name} {_version(package)}" for name, package in PEER_PACKAGES.items()),
    ]
    return (
        f"{len(CPUS)} CPUs, {model[0] if model else platform.machine()}, "
        f"Linux {platform.release()}, load average {os.getloadavg()[0]:.1f} at the start.\n"
        f"{'; '.join(versions)}."
    )


def netty_has_io_uring() -> bool:
    return _first_line("java", "NettyUring") == "true"


def _first_line(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.partition("\n")[0]


def _version(package: str) -> str:
    """The upstream part of a Debian package's version."""
    found = re.search(r"\d+(\.\d+)+", _first_line("dpkg-query", "-Wf", "${Version}", package))
    return found[0] if found else "(not from a package)"
