"""docs/guide.md shows the code in docs/examples, and that code does what the guide says."""

import re
import signal
import socket
import subprocess

import pytest
from support import BUILD, DEADLINE, ROOT

GUIDE = (ROOT / "docs/guide.md").read_text()
FILES = ("echo.c", "tally.h", "tally.c", "tally_test.c")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", GUIDE, re.MULTILINE | re.DOTALL)


def without_heading(name):
    return (ROOT / "docs/examples" / name).read_text().split("*/\n", 1)[1]


def read_to_end(stream):
    with stream.makefile("rb") as reader:
        return reader.read()


def ask(stream, line):
    stream.sendall(line + b"\n")
    with stream.makefile("rb", buffering=0) as reader:
        return reader.readline().removesuffix(b"\n")


@pytest.fixture
def tally(serve):
    return serve("examples/tally", "--workers", 2)


def test_the_guide_shows_all_of_the_examples_and_nothing_else():
    assert "\n".join(blocks("c")) == "\n".join(map(without_heading, FILES))


def test_the_session_in_the_guide_is_real(tally):
    (session,) = blocks("console")
    lines = session.encode().splitlines()[1:]
    stream = tally.connect()
    assert [ask(stream, line) for line in lines[::2]] == lines[1::2] != []
    assert read_to_end(stream) == b""


def test_each_connection_has_its_own_total_on_either_worker(tally):
    streams = [tally.connect() for _ in range(8)]
    for times in (1, 2):
        for number, stream in enumerate(streams):
            assert ask(stream, b"add %d" % number) == b"%d" % (times * number)
    assert len(tally.workers) == 2


def test_a_bad_line_gets_one_reply_and_changes_nothing(tally):
    stream = tally.connect()
    assert ask(stream, b"add 7") == b"7"
    assert ask(stream, b"x" * 1_000_000) == b"error: line too long"
    assert ask(stream, b"add \xff") == b"error: not text"
    assert ask(stream, b"add %d" % (2**63 - 1)) == b"error: out of range"
    assert ask(stream, b"add %d" % -(2**64)) == b"error: out of range"
    assert ask(stream, b"") == b"error: unknown command"
    assert ask(stream, b"add 0") == b"7"


def test_every_reply_arrives_after_the_client_stops_sending(tally):
    stream = tally.connect()
    stream.sendall(b"add 1\n" * 1000)
    stream.shutdown(socket.SHUT_WR)
    assert read_to_end(stream).split() == [b"%d" % total for total in range(1, 1001)]


def test_a_silent_client_is_sent_away(serve):
    server = serve("examples/tally", "--workers", 2, "--patience", "50ms")
    assert read_to_end(server.connect()) == b"bye\n"


def test_a_stopping_server_says_goodbye(tally):
    stream = tally.connect()
    assert ask(stream, b"add 1") == b"1"
    tally.signal(signal.SIGTERM)
    assert read_to_end(stream) == b"bye\n"
    stream.close()
    assert tally.wait() == 0


def test_the_embedded_test_passes():
    assert subprocess.check_output([BUILD / "examples/tally_test"], timeout=DEADLINE) == b"ok\n"
