"""Each MUST of RFC 9113 that binds a server, by section.

FrameClient checks those for a sender in every frame of every case. fyke sends no push, padding,
PRIORITY or later SETTINGS and is no CONNECT proxy, so the rules for those do not apply.
Those for an intermediary are in test_http2_proxy.py.
"""

import os
import signal
import ssl
import subprocess

import h2.connection
import h2.events
import pytest

from support import BUILD, DEADLINE, Server, connect
from support.http2_frames import (
    ACK, CONNECTION_SPECIFIC, END_HEADERS, END_STREAM, HAS_PRIORITY, INITIAL_WINDOW, MAX_FRAME,
    MAX_WINDOW, PADDED, PREFACE, Code, FrameClient, Setting, Type, block, data, frame, head,
    headers, initial_window, reset, settings, window_update,
)
from support.server import LISTENING
from support.tls import RSA, connect_tls, make_identity, trusting

HELLO = b"Hello, World!"
GET, POST = head(), head("POST")
WHOLE = END_HEADERS | END_STREAM
RESERVED = 1 << 31
UNKNOWN = 0x42  # a type of frame

# Each leaves stream 1 in that state.
OPEN = headers(POST, end=False)
HALF_CLOSED = initial_window(0) + headers(GET)
CLOSED = headers(GET)
RESET_BY_CLIENT = OPEN + reset()
RESET_BY_SERVER = headers(POST + [("A", "b")], end=False)
IN_BLOCK = frame(Type.HEADERS, 1, block(GET), END_STREAM)

BLOCK_END = frame(Type.CONTINUATION, 1, b"", END_HEADERS)
ADDS_ENTRY, USES_ENTRY = b"\x40\x01x\x01y", b"\xbe"  # of the dynamic table


def priority(stream, payload=bytes(5)):
    return frame(Type.PRIORITY, stream, payload)


def get_with(name, value):
    return headers(GET + [(name, value)])


def post_of_length(length):
    return headers(POST + [("content-length", length)], end=False)


def cases(table):
    """Each key begins with its section."""
    return [pytest.param(value, id=key) for key, value in table.items()]


def shared_hello(tmp_path_factory, *options):
    folder = tmp_path_factory.mktemp("hello")
    env = {name: value for name, value in os.environ.items() if not name.startswith("FYKE_")}
    command = [f"{BUILD}/examples/hello", "--workers", "1", "--listen", "127.0.0.1:0", *options]
    server = Server(command, folder, env={**env, "XDG_RUNTIME_DIR": str(folder)})
    try:
        server.wait_for_log(LISTENING)
        yield server
        assert server.complaints == []
    finally:
        server.finish()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from shared_hello(tmp_path_factory)


@pytest.fixture
def peer(server):
    with connect(server.address) as stream:
        yield FrameClient(stream)


def assert_serves(peer, number=1001):
    peer.exchange(headers(GET, number) + window_update(number, 100))
    assert (peer.streams[number].body, peer.goaways) == (HELLO, [])


def assert_ends_with(peer, code):
    """5.4.1: the connection closes after the GOAWAY."""
    peer.read_to_end()
    assert [code for _, code in peer.goaways] == [code]


# Connection errors.

PROTOCOL_ERRORS = {
    "4.3 DATA in a block": IN_BLOCK + data(b"x"),
    "4.3 HEADERS in a block": IN_BLOCK + headers(GET, 3),
    "5.1 DATA on an idle stream": data(b"x"),
    "5.1 WINDOW_UPDATE on an idle stream": window_update(1, 1),
    "5.1 CONTINUATION on an idle stream": frame(Type.CONTINUATION, 1, block(GET), END_HEADERS),
    "5.1 DATA on an idle stream of the server": headers(GET, 3) + data(b"x", 2),
    "5.1.1 an even id": headers(GET, 2),
    "5.1.1 an id below an earlier one": headers(GET, 5) + headers(GET, 3),
    "5.1.1 a skipped id between two reset streams":
        RESET_BY_SERVER + headers(block([("A", "b")]), 5) + headers(GET, 3),
    "5.4 a connection error with a stream error": headers(block([("A", "b")]), 2),
    "5.5 an unknown frame in a block": IN_BLOCK + frame(UNKNOWN, 1) + BLOCK_END,
    "6.1 DATA on stream 0": data(b"x", 0),
    "6.1 padding as long as the frame": OPEN + frame(Type.DATA, 1, b"\x03ab", PADDED),
    "6.2 HEADERS on stream 0": headers(GET, 0),
    "6.2 padding as long as the frame": frame(Type.HEADERS, 1, b"\x02\x82", WHOLE | PADDED),
    "6.2 padding over the priority":
        frame(Type.HEADERS, 1, b"\x01" + bytes(5), WHOLE | PADDED | HAS_PRIORITY),
    "6.2 PRIORITY in a block": IN_BLOCK + priority(1) + BLOCK_END,
    "6.2 CONTINUATION of another stream": IN_BLOCK + frame(Type.CONTINUATION, 3, b"", END_HEADERS),
    "6.3 PRIORITY on stream 0": priority(0),
    "6.4 RST_STREAM on stream 0": reset(0),
    "6.4 RST_STREAM on an idle stream": reset(1),
    "6.4 RST_STREAM on a stream that only had PRIORITY": priority(1) + reset(1),
    "6.5 SETTINGS on a stream": OPEN + frame(Type.SETTINGS, 1),
    "6.5.2 ENABLE_PUSH of 2": settings((Setting.ENABLE_PUSH, 2)),
    "6.5.2 MAX_FRAME_SIZE too small": settings((Setting.MAX_FRAME_SIZE, MAX_FRAME - 1)),
    "6.5.2 MAX_FRAME_SIZE too large": settings((Setting.MAX_FRAME_SIZE, 1 << 24)),
    "6.6 PUSH_PROMISE on stream 0": frame(Type.PUSH_PROMISE, 0, b"\0\0\0\2", END_HEADERS),
    "6.7 PING on a stream": OPEN + frame(Type.PING, 1, bytes(8)),
    "6.8 GOAWAY on a stream": OPEN + frame(Type.GOAWAY, 1, bytes(8)),
    "6.9 an increment of 0 for the connection": window_update(0, 0),
    "6.10 DATA after CONTINUATION": IN_BLOCK + frame(Type.CONTINUATION, 1) + data(b"x"),
    "6.10 CONTINUATION on stream 0": IN_BLOCK + frame(Type.CONTINUATION, 0, b"", END_HEADERS),
    "6.10 CONTINUATION after a whole HEADERS": OPEN + BLOCK_END,
    "6.10 CONTINUATION after the last one": IN_BLOCK + BLOCK_END + BLOCK_END,
    "6.10 CONTINUATION after DATA": OPEN + data(b"x", end=False) + BLOCK_END,
    "8.1 PING in a block": IN_BLOCK + frame(Type.PING, 0, bytes(8)) + BLOCK_END,
    "8.4 PUSH_PROMISE": OPEN + frame(Type.PUSH_PROMISE, 1, b"\0\0\0\2" + block(GET), END_HEADERS),
}

TOO_LARGE = bytes(MAX_FRAME + 1)
FRAME_SIZE_ERRORS = {
    "4.2 DATA too large": OPEN + frame(Type.DATA, 1, TOO_LARGE),
    "4.2 HEADERS too large": headers(TOO_LARGE),
    "4.2 CONTINUATION too large": IN_BLOCK + frame(Type.CONTINUATION, 1, TOO_LARGE, END_HEADERS),
    "4.2 SETTINGS too large": settings(*[(99, 0)] * (MAX_FRAME // 6 + 1)),
    "4.2 an unknown frame too large": frame(UNKNOWN, 0, TOO_LARGE),
    "4.2 DATA without its pad length": OPEN + frame(Type.DATA, 1, b"", PADDED),
    "4.2 HEADERS without its pad length": frame(Type.HEADERS, 1, b"", WHOLE | PADDED),
    "4.2 HEADERS without its priority": frame(Type.HEADERS, 1, bytes(4), WHOLE | HAS_PRIORITY),
    "4.2 GOAWAY too small": frame(Type.GOAWAY, 0, bytes(7)),
    "6.4 a bad PRIORITY, whose idle stream may not be reset": priority(1, bytes(4)),
    **{f"6.4 RST_STREAM of {n}": OPEN + frame(Type.RST_STREAM, 1, bytes(n)) for n in (3, 5)},
    "6.5 an ACK with a payload": frame(Type.SETTINGS, 0, bytes(6), ACK),
    **{f"6.5 SETTINGS of {n}": frame(Type.SETTINGS, 0, bytes(n)) for n in (5, 7)},
    **{f"6.7 PING of {n}": frame(Type.PING, 0, bytes(n)) for n in (7, 9)},
    "6.9 WINDOW_UPDATE of 3": frame(Type.WINDOW_UPDATE, 0, b"\0\0\1"),
    "6.9 WINDOW_UPDATE of 5 on a stream": OPEN + frame(Type.WINDOW_UPDATE, 1, b"\0\0\0\1\0"),
}

COMPRESSION_ERRORS = {
    "4.3 index 0": headers(b"\x80"),
    "4.3 an index past the table": headers(block(GET) + USES_ENTRY),
    "4.3 a block that ends inside a field": headers(block(GET)[:-1]),
    "4.3 the same with an empty CONTINUATION": frame(Type.HEADERS, 1, block(GET)[:-1]) + BLOCK_END,
    "4.3 an integer that overflows": headers(b"\xff" * 12),
    "4.3 bad Huffman padding": headers(block(GET) + b"\x00\x01x\x81\x00"),
    "4.3 in trailers": OPEN + headers(b"\x80"),
    "4.3 on a stream that the server has reset": RESET_BY_SERVER + headers(b"\x80"),
    "4.3.1 a table above its limit": headers(b"\x3f\xe2\x1f" + block(GET)),
    "4.3.1 a table's size after a field": headers(block(GET) + b"\x20"),
    "4.3.1 a table's size after an index": headers(b"\x82\x20" + block(GET[1:])),
    "5.4 with a malformed request": headers(block([("A", "b")]) + b"\x80"),
}

FULL_WINDOW = MAX_WINDOW - INITIAL_WINDOW
FLOW_CONTROL_ERRORS = {
    "6.5.2 INITIAL_WINDOW_SIZE too large": initial_window(MAX_WINDOW + 1),
    "6.9.1 the connection's window too large": window_update(0, FULL_WINDOW + 1),
    "6.9.2 a setting that makes a window too large":
        OPEN + window_update(1, FULL_WINDOW) + initial_window(INITIAL_WINDOW + 1),
}

CONNECTION_ERRORS = {
    key: (frames, code)
    for code, table in [
        (Code.PROTOCOL_ERROR, PROTOCOL_ERRORS),
        (Code.FRAME_SIZE_ERROR, FRAME_SIZE_ERRORS),
        (Code.COMPRESSION_ERROR, COMPRESSION_ERRORS),
        (Code.FLOW_CONTROL_ERROR, FLOW_CONTROL_ERRORS),
        (Code.STREAM_CLOSED, {"5.1 HEADERS on a closed stream": CLOSED + headers(GET)}),
    ]
    for key, frames in table.items()
}


@pytest.mark.parametrize("case", cases(CONNECTION_ERRORS))
def test_a_connection_error(peer, case):
    frames, code = case
    peer.send(frames)
    assert_ends_with(peer, code)


@pytest.mark.parametrize("preface", cases({
    "3.4 a wrong end": PREFACE[:-4] + b"XX\r\n" + settings(),
    "3.4 no SETTINGS": PREFACE + headers(GET),
    "3.4 an ACK for SETTINGS": PREFACE + frame(Type.SETTINGS, 0, b"", ACK),
}))
def test_an_invalid_preface(server, preface):
    assert_ends_with(FrameClient(server.connect(), preface), Code.PROTOCOL_ERROR)


# Stream errors.

def without(name):
    return [field for field in GET if field[0] != name]


MALFORMED = {
    "6.9 an increment of 0": OPEN + window_update(1, 0),
    "8.1 a pseudo-header in trailers": OPEN + headers([(":path", "/")]),
    "8.1 trailers that do not end the stream": OPEN + headers([("a", "b")], end=False),
    "8.1.1 a length with no body": get_with("content-length", "1"),
    "8.1.1 a body too short": post_of_length("2") + data(b"x"),
    "8.1.1 a body too long": post_of_length("1") + data(b"xx"),
    "8.1.1 a body too long in sum": post_of_length("1") + data(b"x", end=False) + data(b"x"),
    "8.1.1 a body with a length of 0": post_of_length("0") + data(b"x"),
    "8.1.1 a body too short before trailers": post_of_length("1") + headers([("a", "b")]),
    "8.1.1 two lengths": headers(GET + [("content-length", "0"), ("content-length", "1")]),
    **{f"8.1.1 a length of {text!r}": post_of_length(text) + data(b"x")
       for text in ("", "+1", "1,1", str(2**64 + 1))},
    "8.2.1 an empty name": get_with("", "b"),
    "8.2.1 a colon in a name": get_with("a:b", "c"),
    "8.2.1 a capital in trailers": OPEN + headers([("A", "b")]),
    **{f"8.2.1 a value of {value!r}": get_with("a", value)
       for value in ("b\0c", "b\nc", "b\rc", "b" * 40 + "\n", " b", "\tb", "b ", "b\t")},
    **{f"8.2.2 {name}": get_with(name, "chunked") for name in CONNECTION_SPECIFIC},
    "8.2.2 TE with more than trailers": get_with("te", "trailers, gzip"),
    "8.3 an unknown pseudo-header": get_with(":protocol", "websocket"),
    "8.3 :status in a request": headers([(":status", "200")] + GET),
    "8.3 a pseudo-header after a field": headers(GET[:3] + [("a", "b")] + GET[3:]),
    **{f"8.3 {name} twice": get_with(name, value) for name, value in GET},
    **{f"8.3.1 no {name}": headers(without(name)) for name in (":method", ":scheme", ":path")},
    **{f"8.3.1 {name} of {value!r}": headers(without(name) + [(name, value)])
       for name, values in {":method": ["", "GET /", "GET\r\n"], ":scheme": ["", "http://a/"],
                            ":path": ["", "a", "*", "http://b/", "/a b", "/\r\n", "/\0"],
                            ":authority": ["user@a", "a/b", "a\r\nb: c", "a "]}.items()
       for value in values},
    "8.3.1 a Host that differs": get_with("host", "b"),
    "8.5 CONNECT with :scheme": headers(head("CONNECT")[:2] + [(":authority", "a:1")]),
    "8.5 CONNECT with :path": headers([(":method", "CONNECT")] + GET[2:]),
    "8.5 CONNECT without :authority": headers([(":method", "CONNECT")]),
}

STREAM_ERRORS = {
    "5.1 DATA on a half-closed stream": (HALF_CLOSED + data(b"x"), Code.STREAM_CLOSED),
    "5.1 HEADERS on a half-closed stream": (HALF_CLOSED + headers(GET), Code.STREAM_CLOSED),
    "6.1 DATA on a closed stream": (CLOSED + data(b"x"), Code.STREAM_CLOSED),
    "6.1 DATA after RST_STREAM": (RESET_BY_CLIENT + data(b"x"), Code.STREAM_CLOSED),
    "6.1 DATA on a skipped stream": (headers(GET, 3) + data(b"x"), Code.STREAM_CLOSED),
    **{f"6.3 PRIORITY of {n}": (OPEN + priority(1, bytes(n)), Code.FRAME_SIZE_ERROR)
       for n in (4, 6)},
    "6.9.1 a window too large": (OPEN + window_update(1, FULL_WINDOW + 1), Code.FLOW_CONTROL_ERROR),
    **{key: (frames, Code.PROTOCOL_ERROR) for key, frames in MALFORMED.items()},
}


@pytest.mark.parametrize("case", cases(STREAM_ERRORS))
def test_a_stream_error(peer, case):
    frames, code = case
    peer.exchange(frames)
    assert peer.streams[1].reset == code
    assert code == Code.STREAM_CLOSED or peer.streams[1].blocks == []
    assert_serves(peer)


def test_8_2_1_each_forbidden_byte_in_a_name_is_malformed(peer):
    forbidden = [*range(0x21), *range(0x41, 0x5B), *range(0x7F, 0x100)]
    for byte in forbidden:
        peer.send(headers(GET + [(b"a" * (byte % 20) + bytes([byte]), "b")], 2 * byte + 1))
    assert_serves(peer)
    assert {peer.streams[2 * byte + 1].reset for byte in forbidden} == {Code.PROTOCOL_ERROR}


def test_5_1_2_and_8_7_only_a_stream_past_the_limit_is_refused(peer):
    peer.exchange(HALF_CLOSED)
    extra = 2 * peer.settings[Setting.MAX_CONCURRENT_STREAMS] + 1
    peer.exchange(b"".join(headers(POST, number, False) for number in range(3, extra + 1, 2)))
    resets = {number: each.reset for number, each in peer.streams.items() if each.reset}
    assert resets == {extra: Code.REFUSED_STREAM} and peer.streams[extra].blocks == []
    peer.send(reset(3))
    assert_serves(peer)


# What must be accepted. Each leaves stream 1 with that body in its response, or with none.

ACCEPTED = {
    "4.1 unknown frames": (frame(UNKNOWN) + frame(0xFF, 7, b"x", 0xFF) + headers(GET), HELLO),
    "4.1 unused flags of HEADERS": (frame(Type.HEADERS, 1, block(GET), WHOLE | 0xD2), HELLO),
    "4.1 unused flags of DATA": (OPEN + frame(Type.DATA, 1, b"x", 0xF7), b"x"),
    "4.1 unused flags of CONTINUATION": (IN_BLOCK + frame(Type.CONTINUATION, 1, b"", 0xFF), HELLO),
    "4.1 unused flags of the others":
        (OPEN + frame(Type.SETTINGS, 0, b"", 0xFE) + frame(Type.PRIORITY, 1, bytes(5), 0xFF)
         + frame(Type.WINDOW_UPDATE, 1, b"\0\0\0\1", 0xFF) + data(b"x"), b"x"),
    "4.1 the reserved bit": (headers(POST, RESERVED | 1, False) + data(b"x", RESERVED | 1), b"x"),
    "4.2 the largest frame": (OPEN + data(bytes(MAX_FRAME)), bytes(MAX_FRAME)),
    "4.3 a block in pieces":
        (frame(Type.HEADERS, 1, b"", END_STREAM)
         + b"".join(frame(Type.CONTINUATION, 1, bytes([byte])) for byte in block(GET)) + BLOCK_END,
         HELLO),
    "4.3 an empty value at the end": (get_with("a", ""), HELLO),
    "4.3.1 two sizes for the table":
        (frame(Type.HEADERS, 1, b"\x20", END_STREAM)
         + frame(Type.CONTINUATION, 1, b"\x3f\xe1\x1f" + block(GET), END_HEADERS), HELLO),
    "5.1 frames for a half-closed stream":
        (HALF_CLOSED + priority(1) + frame(UNKNOWN, 1) + window_update(1, 13), HELLO),
    "5.1 frames for a closed stream": (CLOSED + priority(1) + frame(UNKNOWN, 1) + reset(), HELLO),
    "5.4.2 RST_STREAM gets none back": (RESET_BY_CLIENT + reset(), None),
    "6.1 padded DATA": (post_of_length("1") + frame(Type.DATA, 1, b"\x02x\0\0", 0x9), b"x"),
    "6.1 DATA that is all padding": (OPEN + frame(Type.DATA, 1, b"\x01\0", 0x9), HELLO),
    "6.2 padding and a priority":
        (frame(Type.HEADERS, 1, b"\x01" + bytes(5) + block(GET) + b"\0", 0x2D), HELLO),
    "6.3 PRIORITY opens no stream": (priority(9) + headers(GET), HELLO),
    "6.5 every setting":
        (settings((1, 1 << 20), (2, 0), (2, 1), (3, 0), (4, MAX_WINDOW), (5, MAX_FRAME),
                  (5, 2**24 - 1), (6, 1000)) + headers(GET), HELLO),
    "6.5.2 unknown settings": (settings((0, 7), (0xFF, 2**32 - 1)) + headers(GET), HELLO),
    "6.9 WINDOW_UPDATE on a closed stream": (CLOSED + window_update(1, MAX_WINDOW), HELLO),
    "6.9 the reserved bit": (HALF_CLOSED + window_update(1, RESERVED | 13), HELLO),
    "6.9.1 the largest windows":
        (OPEN + window_update(0, FULL_WINDOW) + window_update(1, FULL_WINDOW) + data(b"x"), b"x"),
    "7 an unknown code in RST_STREAM": (OPEN + reset(1, 0xFFFF), None),
    "7 an unknown code in GOAWAY":
        (OPEN + frame(Type.GOAWAY, 0, bytes(6) + b"\xff\xffdebug") + data(b"x"), b"x"),
    "8.1 trailers": (post_of_length("1") + data(b"x", end=False) + headers([("a", "b")]), b"x"),
    "8.1.1 HEAD has a length and no body": (headers(head("HEAD")), b""),
    "8.2.1 odd but valid fields": (get_with("^_`|~!#", b"b \t\xff:"), HELLO),
    "8.2.2 TE of trailers": (get_with("te", "trailers"), HELLO),
    "8.3.1 OPTIONS with an asterisk": (headers(head("OPTIONS", "*")), HELLO),
    "8.3.1 Host alone": (headers(without(":authority") + [("host", "a")]), HELLO),
    "8.3.1 a Host that differs in case": (get_with("host", "A"), HELLO),
}


@pytest.mark.parametrize("case", cases(ACCEPTED))
def test_it_is_accepted(peer, case):
    frames, body = case
    peer.exchange(frames)
    stream = peer.streams[1]
    assert (stream.statuses, stream.body) == (([], b"") if body is None else ([200], body))
    assert stream.reset is None and stream.has_ended == (body is not None)
    assert_serves(peer)


def test_3_4_and_6_5_3_the_server_sends_settings_and_acknowledges_each(peer):
    peer.exchange(settings() + frame(Type.SETTINGS, 0, b"", ACK) + initial_window(1))
    assert peer.settings and peer.settings_acks == 3


def test_4_3_1_the_next_block_heeds_a_smaller_table(peer):
    peer.decoder.max_allowed_table_size = 0  # it then demands the update
    peer.send(settings((Setting.HEADER_TABLE_SIZE, 0)))
    assert_serves(peer)


@pytest.mark.parametrize("frames", cases({
    "4.3 a malformed request": headers(block(GET + [("A", "b")]) + ADDS_ENTRY),
    "5.1 trailers after the server's reset": RESET_BY_SERVER + data(b"x", end=False)
    + window_update(1, 1) + headers(ADDS_ENTRY) + reset(),
    "10.5.1 too many fields": headers(block(GET + [("a", "b")] * 200) + ADDS_ENTRY),
}))
def test_a_discarded_block_still_changes_the_table(peer, frames):
    peer.exchange(frames + headers(block(GET) + USES_ENTRY, 3))
    assert peer.streams[1].reset == Code.PROTOCOL_ERROR or peer.streams[1].statuses == [431]
    assert peer.streams[3].body == HELLO


def assert_counts_data(peer, number):
    """Sends the connection's whole window, mostly as padding, which must then be given back."""
    peer.exchange()
    before = peer.granted[0]
    size = (INITIAL_WINDOW + before) // 257 * 257
    peer.exchange(frame(Type.DATA, number, b"\xffx" + bytes(255), PADDED) * (size // 257))
    assert size // 4 < peer.granted[0] - before <= size


def test_5_1_and_6_9_discarded_data_and_padding_count_against_the_connection(peer):
    peer.send(RESET_BY_SERVER)
    assert_counts_data(peer, 1)
    assert_serves(peer)


def test_5_2_2_frames_are_read_while_a_response_waits(peer):
    peer.exchange(initial_window(0) + OPEN + data(bytes(60_000)))
    assert_serves(peer)
    assert peer.streams[1].body == b""


def test_6_4_nothing_follows_the_clients_reset(peer):
    peer.exchange(HALF_CLOSED)
    peer.exchange(reset() + initial_window(100))
    assert (peer.streams[1].body, peer.streams[1].reset) == (b"", None)


def test_6_5_3_settings_apply_in_order(peer):
    size = Setting.INITIAL_WINDOW_SIZE
    peer.exchange(HALF_CLOSED + settings((size, 100), (size, 1)))
    assert peer.streams[1].body == b"H"


def test_6_7_a_ping_is_echoed_and_an_ack_is_not(peer):
    peer.send(frame(Type.PING, 0, b"an ack..", ACK))
    peer.exchange(frame(Type.PING, 0, b"\0\xffping..", 0xFE))
    assert peer.ping_acks == [b"\0\xffping..", b"sync0001", b"sync0002"]


def test_6_9_1_both_windows_hold_the_sender(peer):
    peer.exchange(initial_window(MAX_WINDOW) + OPEN + data(bytes(INITIAL_WINDOW - 5)))
    for frames, body in [
        (headers(GET, 3), b"Hello"),  # and 6.9.2: the setting left the connection's window alone
        (window_update(0, 2), b"Hello, "),
        (initial_window(8) + window_update(0, 100), b"Hello, W"),
        (window_update(3, 5), HELLO),
    ]:
        peer.exchange(frames)
        assert peer.streams[3].body == body


def test_6_9_2_a_setting_changes_open_windows_even_to_below_zero(peer):
    for frames, body in [
        (HALF_CLOSED, b""),
        (initial_window(5), b"Hello"),
        (initial_window(2), b"Hello"),
        (window_update(1, 3), b"Hello"),
        (window_update(1, 1), b"Hello,"),
    ]:
        peer.exchange(frames)
        assert peer.streams[1].body == body


def test_6_8_after_goaway_new_streams_change_only_the_connections_state(serve):
    server = serve("examples/hello", "--workers", 1)
    peer = FrameClient(server.connect())
    peer.exchange(OPEN)
    server.signal(signal.SIGTERM)
    peer.read_until(lambda: peer.goaways)
    peer.send(frame(Type.PING, 0, b"draining", ACK))
    peer.read_until(lambda: len(peer.goaways) == 2)
    assert peer.goaways == [(MAX_WINDOW, Code.NO_ERROR), (1, Code.NO_ERROR)]

    peer.send(headers(block(POST) + ADDS_ENTRY, 3, end=False))
    assert_counts_data(peer, 3)
    peer.send(headers(USES_ENTRY))
    peer.read_to_end()
    assert peer.streams[1].body == HELLO and 3 not in peer.streams
    peer.socket.close()
    assert server.wait() == 0


def test_8_1_an_interim_response_comes_first(peer):
    peer.exchange(headers(POST + [("expect", "100-continue")], end=False))
    peer.exchange(data(b"x"))
    assert (peer.streams[1].statuses, peer.streams[1].body) == ([100, 200], b"x")


def test_8_5_a_valid_connect_is_declined(peer):
    peer.exchange(headers([(":method", "CONNECT"), (":authority", "a:1")], end=False))
    assert peer.outcome().statuses == [501]


def test_8_7_goaway_covers_each_stream_that_was_served(peer):
    peer.send(headers(GET, 1) + headers(GET, 7) + window_update(0, 0))
    peer.read_to_end()
    assert peer.streams[7].body == HELLO and peer.goaways == [(7, Code.PROTOCOL_ERROR)]


def test_python_h2_finds_no_fault_in_a_large_exchange(server):
    stream, client = server.connect(), h2.connection.H2Connection()
    unsent = body = bytes(range(256)) * 1000
    echo, has_ended = b"", False
    client.initiate_connection()
    client.send_headers(1, POST)
    while not has_ended:
        while unsent and (size := min(client.local_flow_control_window(1), 9000)):
            client.send_data(1, unsent[:size], end_stream=size >= len(unsent))
            unsent = unsent[size:]
        stream.sendall(client.data_to_send())
        assert (received := stream.recv(1 << 16))
        for event in client.receive_data(received):
            has_ended |= isinstance(event, h2.events.StreamEnded)
            if isinstance(event, h2.events.DataReceived):
                echo += event.data
                client.acknowledge_received_data(event.flow_controlled_length, 1)
    assert echo == body


# TLS.

@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return make_identity(tmp_path_factory.mktemp("tls"), "authority")


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory, authority):
    identity = make_identity(authority.key.parent, "server", authority, key_type=RSA)
    yield from shared_hello(tmp_path_factory, *identity.options, "--log-level", "debug")


@pytest.fixture
def context(authority):
    context = trusting(authority)
    context.set_alpn_protocols(["h2c", "h2"])
    return context


def test_3_2_alpn_chooses_h2_and_the_server_sends_its_preface(tls_server, context):
    with connect_tls(tls_server.address, context) as stream:
        assert stream.selected_alpn_protocol() == "h2"
        peer = FrameClient(stream, b"")
        peer.read_until(lambda: peer.settings)
        peer.send(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert_ends_with(peer, Code.PROTOCOL_ERROR)


def test_3_2_h2c_is_never_chosen(tls_server, context):
    context.set_alpn_protocols(["h2c", "http/1.1"])
    with connect_tls(tls_server.address, context) as stream:
        assert stream.selected_alpn_protocol() == "http/1.1"


def test_3_3_tls_has_no_prior_knowledge(tls_server, authority):
    with connect_tls(tls_server.address, trusting(authority)) as stream:
        stream.sendall(PREFACE + settings())
        assert stream.recv(12) == b"HTTP/1.1 505"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_9_2_tls_1_1_is_refused(tls_server, context):
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        connect_tls(tls_server.address, context)


def test_9_2_2_the_mandatory_suite_works_with_sni_and_without_compression(tls_server, context):
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.options &= ~ssl.OP_NO_COMPRESSION
    context.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256")
    context.set_ecdh_curve("prime256v1")
    with connect_tls(tls_server.address, context) as stream:
        assert stream.compression() is None
        assert_serves(FrameClient(stream))


def s_client(server, *options):
    command = ["openssl", "s_client", "-connect", server.address, "-alpn", "h2", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(["timeout", str(DEADLINE), *command], bufsize=0, **pipes)


def test_9_2_1_renegotiation_ends_the_connection(tls_server):
    with s_client(tls_server, "-tls1_2") as client:
        output = b""
        while b"\0\0\4\x08\0\0\0\0\0" not in output:  # the end of the server's preface
            assert (more := client.stdout.read(4096)), output
            output += more
        client.stdin.write(b"R\n")
        tls_server.wait_for_log("HTTP/2 forbids renegotiation")


def test_9_2_3_no_certificate_is_requested_after_the_handshake(tls_server):
    with s_client(tls_server, "-tls1_3", "-enable_pha", "-msg", "-ign_eof") as client:
        output, _ = client.communicate(PREFACE + settings() + headers(GET) + window_update(0, 0))
    assert HELLO in output and b"Finished" in output and b"CertificateRequest" not in output
