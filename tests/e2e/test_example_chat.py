"""docs/examples/chat.c"""

import contextlib
import signal

import pytest

from support import is_running, wait_until
from support.sharing import Client


@pytest.fixture
def server(serve):
    return serve("examples/chat", "--workers", 4)


def enter(server):
    guest = Client(server.connect())
    assert guest.hear().startswith("Welcome")
    return guest


def test_each_line_reaches_everyone_before_and_after_a_reload(server):
    guests = [enter(server) for _ in range(8)]

    def all_speak():
        for number, speaker in enumerate(guests):
            speaker.tell(f"this is {number}")
            assert {guest.hear() for guest in guests} == {f"this is {number}"}

    all_speak()
    old = server.workers
    server.signal(signal.SIGHUP)
    wait_until(lambda: all_speak() or not any(map(is_running, old)), "the old workers to exit")
    all_speak()


def test_a_guest_who_does_not_read_is_cut_off_alone(server):
    speaker, sleeper = enter(server), enter(server)
    line = "z" * 60_000
    for _ in range(400):
        assert speaker.ask(line) == line

    heard = 0
    with contextlib.suppress(ConnectionError):
        while sleeper.hear() == line:
            heard += 1
    assert heard < 400
    assert "No buffer space" in server.log
