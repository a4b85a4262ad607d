"""TTIN and TTOU."""

import collections
import signal

from support import wait_until
from support.reloadable import RELOADABLE, ask, spare_memory


def spread(streams):
    return sorted(collections.Counter(ask(stream).pid for stream in streams).values())


def test_connections_spread_over_a_new_worker_and_leave_a_removed_one(serve):
    server = serve(RELOADABLE, "--workers", 2)
    streams = [server.connect() for _ in range(30)]
    assert spread(streams) == [15, 15]
    server.signal(signal.SIGTTIN)
    wait_until(lambda: spread(streams) == [10, 10, 10], "an even spread")
    server.signal(signal.SIGTTOU)
    server.wait_for_workers(2)
    assert spread(streams) == [15, 15]


def test_the_workers_share_the_same_memory_whatever_their_number(serve):
    server = serve(RELOADABLE, "--workers", 1, "--memory", "256M")
    streams = [server.connect() for _ in range(2)]
    assert all(192 < spare_memory(stream) <= 256 for stream in streams)
    server.signal(signal.SIGTTIN)
    wait_until(lambda: spread(streams) == [1, 1], "an even spread")
    assert all(96 < spare_memory(stream) <= 128 for stream in streams)
    server.signal(signal.SIGTTOU)
    wait_until(lambda: all(spare_memory(stream) > 192 for stream in streams), "the whole budget")


def test_the_count_stays_between_one_and_what_the_memory_affords(serve):
    server = serve(RELOADABLE, "--workers", 1, "--memory", "16M")
    server.signal(signal.SIGTTOU)
    server.wait_for_log("not scaling: there must be from 1 to")
    server.signal(signal.SIGTTIN)
    server.wait_for_log("not scaling: 2 workers need --memory 32M")
    assert server.workers == [ask(server.connect()).pid]


def test_scaling_outlasts_a_reload_unless_the_setting_changes(serve, tmp_path):
    config = tmp_path / "a.ini"
    config.write_text("workers = 2")
    server = serve(RELOADABLE, "--config", config)
    stream = server.connect()
    server.signal(signal.SIGTTIN)
    server.wait_for_workers(3)

    for text, count in ("2", 3), ("1\nfail = worker", 3), ("1", 1), ("4", 4):
        config.write_text(f"workers = {text}")
        assert (server.reload() == "finished") == ("fail" not in text)
        workers = server.wait_for_workers(count)
        assert ask(stream).pid in workers
