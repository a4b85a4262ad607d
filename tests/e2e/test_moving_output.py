"""A reload cuts no download: it moves, or its old worker waits for as long as it advances."""

import contextlib
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import format_request, is_running, wait_until
from support.gateway import GatewayClient, json_of, result_of, to_json
from support.migrating import MIGRATING, replace_workers, retire, wait_for_exit
from support.processes import descriptors
from support.tls import connect_tls, make_identity, trusting

DOWNLOADS = "tests/e2e/programs/downloads"
DATA = random.Random(1).randbytes(6_000_000)

# With this, a worker that exits has moved everything.
NO_DEADLINE = ("--drain-timeout", "10m")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(DATA)
    return tmp_path / "file"


@pytest.fixture
def start(serve, file):
    return lambda *options: serve(DOWNLOADS, "--workers", 1, "--file", file, *options)


def read(stream, size):
    data = bytearray()
    while len(data) < size:
        piece = stream.recv(min(size - len(data), 1 << 20))
        assert piece, f"the connection ended after {len(data)} of {size} bytes"
        data += piece
    return data


def begin(stream, lines):
    """Returns once the download is under way, with its first byte read."""
    stream.sendall(lines)
    assert read(stream, 1) == DATA[:1]
    return stream


def read_slowly(stream, keep_on):
    """About 1 MB/s. Returns what it has read."""
    data = bytearray()
    while keep_on():
        data += read(stream, 10_000)
        time.sleep(0.01)
    return data


def for_seconds(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("options", [[], ["--chunked"]], ids=["socket", "chunked"])
def test_bytes_and_files_move_in_their_order(start, file, options, tls, tmp_path, cleanup):
    authority = make_identity(tmp_path, "authority")
    identity = make_identity(tmp_path, "server", authority)
    server = start(*NO_DEADLINE, *options, *(identity.options if tls else []))
    stream = connect_tls(server.address, trusting(authority)) if tls else server.connect()
    begin(cleanup.enter_context(stream), b"region\n")
    stream.sendall(b"bytes\nregion\n")
    expected = (DATA * 3)[1:]
    for at in range(0, len(expected), 4_500_000):
        replace_workers(server)
        part = expected[at:][:4_500_000]
        assert read(stream, len(part)) == part
    stream.sendall(b"count\n")
    assert stream.recv(100) == b"%d 4\n" % server.workers[0]
    assert str(file) not in descriptors(server.workers[0])


def test_a_file_moves_after_it_was_deleted_and_a_close_waits_for_it(start, file):
    server = start(*NO_DEADLINE, "--chunked", "--offloaded")
    stream = begin(server.connect(), b"region\nlast\n")
    assert read(stream, 1000) == DATA[1:1001]
    replace_workers(server)
    file.unlink()
    replace_workers(server)
    assert read(stream, 2 * len(DATA) - 1001) == (DATA * 2)[1001:]
    assert stream.recv(1) == b""


def test_more_output_moves_than_the_new_worker_has_memory_for(serve, file, tmp_path):
    config = tmp_path / "a.ini"
    config.write_text("memory = 128m")
    server = serve(DOWNLOADS, "--workers", 1, "--file", file, "--config", config, *NO_DEADLINE)
    streams = [begin(server.connect(), b"bytes\n") for _ in range(12)]
    config.write_text("memory = 16m")
    for _ in range(2):
        (old,) = server.workers
        assert server.reload() == "finished"
        wait_for_exit(old)
    newcomer = server.connect()
    newcomer.sendall(b"count\n")
    assert newcomer.recv(100) == b"%d 1\n" % server.workers[0]
    for stream in streams:
        assert read(stream, len(DATA) - 1) == DATA[1:]
    with open(f"/proc/{server.workers[0]}/maps") as maps:
        wait_until(lambda: maps.seek(0) == 0 and "fyke-state" not in maps.read(), "the unmapping")


def test_an_http_response_moves_in_the_middle_of_its_body(serve):
    server = serve(MIGRATING, "--workers", 1, *NO_DEADLINE)
    connection = server.http()
    connection.send(format_request("POST", "/", DATA * 5))
    connection.socket.recv(1, socket.MSG_PEEK)
    replace_workers(server)
    replace_workers(server)
    assert connection.response().body == DATA * 5
    assert connection.request("GET", "/").headers["count"] == "2"


def test_large_replies_of_the_gateway_move(start_gateway, redis):
    value = DATA.hex()
    redis.call("SET", "large", value)
    gateway = start_gateway(redis.url, *NO_DEADLINE)
    single, batch = GatewayClient(gateway), GatewayClient(gateway)
    single.connection.send(single.format("GET", "/get/large"))
    batch.connection.send(batch.format("POST", "/pipeline", to_json([["GET", "large"]] * 3)))
    for client in single, batch:
        client.connection.socket.recv(1, socket.MSG_PEEK)
    replace_workers(gateway)
    replace_workers(gateway)
    assert result_of(single.connection.response()) == value
    assert json_of(batch.connection.response()) == [{"result": value}] * 3


def test_an_idle_offloaded_handler_moves(start):
    server = start(*NO_DEADLINE, "--offloaded")
    stream = server.connect()
    for count in (1, 2, 3):
        stream.sendall(b"count\n")
        (old,) = server.workers
        assert stream.recv(100) == b"%d %d\n" % (old, count)
        assert server.reload() == "finished"
        wait_for_exit(old)


def test_downloads_that_cannot_move_outlast_the_drain_and_the_masters_deadline(start):
    server = start("--drain-timeout", "1s", "--chunked")
    requests = [b"stay\nbytes\n", b"source\n", b"last\n"]
    streams = [begin(server.connect(), lines) for lines in requests]
    (old,) = server.workers
    retire(server, old)
    at, keep_on = 1, for_seconds(4.5)  # the master allows 3 s more than the drain
    while keep_on():
        for stream in streams:
            assert read(stream, 10_000) == memoryview(DATA)[at:][:10_000]
        at += 10_000
        time.sleep(0.01)
    assert is_running(old)
    for stream in streams:
        assert read(stream, len(DATA) - at) == DATA[at:]
        stream.close()
    wait_for_exit(old)
    assert "timed out" not in server.log and "did not exit" not in server.log


def test_a_download_that_cannot_move_and_stands_still_is_cut(start):
    server = start("--drain-timeout", "300ms")
    stream = begin(server.connect(), b"stay\nbytes\n")
    replace_workers(server)
    server.wait_for_log("the drain timed out")
    assert "aborted" not in server.log and "was killed" not in server.log
    with pytest.raises(ConnectionResetError):
        read(stream, len(DATA) - 1)


def test_an_endless_download_does_not_hold_its_worker_for_ever(start, file):
    os.truncate(file, 1 << 40)
    server = start("--drain-timeout", "30ms")
    stream = begin(server.connect(), b"stay\nregion\n")
    (old,) = server.workers
    os.kill(old, signal.SIGTERM)
    keep_on = for_seconds(20)
    with pytest.raises(ConnectionResetError):
        while keep_on():
            read(stream, 100_000)
            time.sleep(0.001)
    wait_for_exit(old)
    assert "did not exit" not in server.log


def test_retired_workers_do_not_pile_up_behind_downloads(start, file, tmp_path):
    os.truncate(file, 1 << 40)
    config = tmp_path / "a.ini"
    config.write_text("drain-timeout = 2s")
    server = start("--config", config)
    stream = begin(server.connect(), b"stay\nregion\n")
    (oldest,) = server.workers
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stayers:
        download = pool.submit(read_slowly, stream, for_seconds(60))
        retire(server, oldest)
        config.write_text("drain-timeout = 10m")
        for _ in range(8):
            stayer = stayers.enter_context(server.connect())
            stayer.sendall(b"stay\ncount\n")
            assert int(stayer.recv(100).split()[0]) != oldest
            assert is_running(oldest)
            assert server.reload() == "finished"
        assert isinstance(download.exception(), ConnectionResetError)
        wait_for_exit(oldest)
        assert len(server.workers) == 9
    assert "did not exit" not in server.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stops", "dies"])
def test_the_wait_for_a_download_ends_with_the_master(start, file, number):
    os.truncate(file, 1 << 40)
    server = start("--drain-timeout", "1s")
    stream = begin(server.connect(), b"stay\nregion\n")
    (old,) = server.workers
    retire(server, old)
    read_slowly(stream, for_seconds(1.2))
    server.signal(number)
    with pytest.raises(ConnectionResetError):
        read_slowly(stream, for_seconds(20))
    wait_for_exit(old)
    assert server.wait() == (0 if number == signal.SIGTERM else -number)
    assert "did not exit" not in server.log
