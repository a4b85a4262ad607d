"""HTTP/2 floods cost bounded memory and CPU, end their connection, and leave others served."""

import contextlib
import re
import threading
from pathlib import Path

import pytest

from support import BUILD
from support.gateway import TOKEN
from support.http2_frames import (
    ACK, INITIAL_WINDOW, MAX_FRAME, MAX_WINDOW, Code, FrameClient, Type, block, data, frame, head,
    headers, initial_window, reset, settings, window_update,
)
from support.processes import cpu_seconds

COUNT = 20_000  # of the frames in a flood
MAX_GROWTH = 24 << 20
MAX_CPU_SECONDS = 2  # of the worker's own time, which a busy machine does not stretch

AUTHORIZATION = [("authorization", f"Bearer {TOKEN}")]
GET, NEVER, LARGE = (
    block(head(path=path) + AUTHORIZATION) for path in ("/echo/ok", "/blpop/never/0", "/get/large")
)
OPEN = headers(head("POST") + AUTHORIZATION, end=False)
IN_BLOCK = frame(Type.HEADERS, 1, GET)
PING = frame(Type.PING, 0, bytes(8))

# The first puts 4,000 bytes in the dynamic table, and the second repeats them with one byte.
ADDS_ENTRY, USES_ENTRY = b"\x40\x01x\x7f\xa1\x1e" + b"y" * 4000, b"\xbe"


def on_each_stream(frames, count=COUNT):
    return b"".join(frames(number) for number in range(3, 2 * count + 3, 2))


FLOODS = {
    "resets of requests under way": lambda: on_each_stream(lambda n: headers(NEVER, n) + reset(n)),
    "resets of answered requests": lambda: window_update(0, MAX_WINDOW - INITIAL_WINDOW)
    + on_each_stream(lambda n: headers(GET, n) + reset(n)),
    "resets that the server must send":
        lambda: on_each_stream(lambda n: headers(NEVER, n) + window_update(n, 0)),
    "resets of one stream": lambda: OPEN + reset() * COUNT,
    "streams past the limit": lambda: on_each_stream(lambda n: headers(NEVER, n)),
    "empty CONTINUATION": lambda: IN_BLOCK + frame(Type.CONTINUATION, 1) * COUNT,
    "full CONTINUATION": lambda: IN_BLOCK + frame(Type.CONTINUATION, 1, bytes(MAX_FRAME)) * 100,
    "PING": lambda: PING * COUNT,
    "PING with ACK": lambda: frame(Type.PING, 0, bytes(8), ACK) * COUNT,
    "empty SETTINGS": lambda: settings() * COUNT,
    "full SETTINGS for many streams": lambda: on_each_stream(lambda n: headers(NEVER, n), 128)
    + settings(*[(4, size) for size in range(MAX_FRAME // 6)]) * 100,
    "empty DATA": lambda: OPEN + data(b"", end=False) * COUNT,
    "empty DATA that ends a reset stream": lambda: headers(b"") + data(b"") * COUNT,
    "empty HEADERS": lambda: on_each_stream(lambda n: headers(b"", n)),
    "empty frames of an unknown type": lambda: frame(0x42) * COUNT,
    "PRIORITY": lambda: on_each_stream(lambda n: frame(Type.PRIORITY, n, bytes(5))),
    "tiny WINDOW_UPDATE": lambda: window_update(0, 1) * COUNT,
    "a block that expands to 60 MB": lambda: headers(GET + ADDS_ENTRY + USES_ENTRY * 12_000),
    "blocks that each expand past the limit": lambda: headers(GET + ADDS_ENTRY)
    + window_update(0, MAX_WINDOW - INITIAL_WINDOW)
    + on_each_stream(lambda n: headers(GET + USES_ENTRY * 30, n)),
    "trailers that expand on a reset stream":
        lambda: headers(ADDS_ENTRY) + headers(USES_ENTRY * 30) * COUNT,
}


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.fixture(params=["library", "gateway"])
def server(request, serve):
    """Its one worker must stay within the bounds, and go on serving a client from before."""
    if request.param == "gateway":
        request.getfixturevalue("redis").call("SET", "large", "x" * (256 << 10))
        server = request.getfixturevalue("gateway")
    else:
        server = serve("tests/e2e/programs/impatient", "--workers", 1)
    other = FrameClient(server.connect())
    other.send(headers(GET))
    assert b"ok" in other.outcome().body
    [worker] = server.workers
    memory, cpu = peak_memory(worker), cpu_seconds(worker)

    yield server
    other.send(headers(GET, 3))
    assert b"ok" in other.outcome(3).body
    assert server.workers == [worker] and server.complaints == []
    assert cpu_seconds(worker) - cpu < MAX_CPU_SECONDS
    if BUILD.name != "asan":  # which holds on to freed memory
        assert peak_memory(worker) - memory < MAX_GROWTH


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_ends_its_connection(server, name):
    peer = FrameClient(server.connect())

    def send(frames):
        with contextlib.suppress(ConnectionError):
            peer.send(frames)

    sender = threading.Thread(target=send, args=[FLOODS[name]() + frame(Type.PING, 0, b"the last")])
    sender.start()
    peer.read_until(lambda: peer.ping_acks[-1:] == [b"the last"])
    sender.join()
    assert peer.is_closed and [code for _, code in peer.goaways] == [Code.ENHANCE_YOUR_CALM]


def test_a_client_that_cancels_all_its_streams_a_few_times_is_no_flood(server):
    peer = FrameClient(server.connect())
    peer.exchange(on_each_stream(lambda n: headers(NEVER, n) + reset(n), 5 * 128))
    assert not peer.is_closed and peer.goaways == []


WINDOWS = pytest.mark.parametrize(
    "window", [0, MAX_WINDOW], ids=["of the streams", "of the connection"]
)


@WINDOWS
@pytest.mark.parametrize("server", ["gateway"], indirect=True)
def test_windows_that_stay_shut_hold_back_commands(server, redis, window):
    peer, other = FrameClient(server.connect()), FrameClient(server.connect())
    peer.send(initial_window(window) + on_each_stream(lambda n: headers(LARGE, n), 128))
    peer.read_until(lambda: peer.streams[3].statuses)
    for number in range(1, 41, 2):  # each turn of the link to Redis lets more commands go
        other.send(headers(GET, number))
        other.outcome(number)
    calls = re.search(rb"cmdstat_get:calls=(\d+)", redis.call("INFO", "commandstats"))
    assert int(calls[1]) < 72  # the 8 MiB that may wait are 33 replies, and 32 may be in flight


@WINDOWS
@pytest.mark.parametrize("server", ["library"], indirect=True)
def test_windows_that_never_open_end_their_connection(server, window):
    peer = FrameClient(server.connect())
    peer.send(initial_window(window) + on_each_stream(lambda n: headers(LARGE, n), 128))
    peer.read_to_end()

    answered = [stream for stream in peer.streams.values() if stream.statuses]
    waiting = [stream for stream in peer.streams.values() if not stream.statuses]
    assert len(peer.goaways) == 1 and len(peer.streams) == 128 and len(answered) < 8
    assert {stream.reset for stream in answered} == {Code.CANCEL}
    assert {stream.reset for stream in waiting} == {Code.REFUSED_STREAM}
