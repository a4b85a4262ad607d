"""The owner and mode of the Unix sockets that a server listens on."""

import os
import pwd
import stat

import pytest
from support.accounts import IS_ROOT

HELLO = "examples/hello"
needs_root = pytest.mark.skipif(not IS_ROOT, reason="--user takes root")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def owner(path):
    return path.stat().st_uid, path.stat().st_gid


@pytest.fixture
def start(serve, tmp_path):
    def start(*arguments, settings=""):
        (tmp_path / "a.ini").write_text(settings)
        options = ["--workers", 1, "--config", tmp_path / "a.ini", *arguments]
        return serve(HELLO, *options, listen=f"unix:{tmp_path}/main", umask=0o022)

    return start


@needs_root
def test_the_user_and_its_group_can_connect(start, tmp_path):
    nobody = pwd.getpwnam("nobody")
    server = start("--user", "nobody", settings="admin = unix:admin")
    (tmp_path / "a.ini").write_text("admin = unix:another")
    for name in "main", "admin":
        path = tmp_path / name
        assert (owner(path), mode(path)) == ((nobody.pw_uid, nobody.pw_gid), 0o660)
    assert server.reload() == "finished"
    for name in "main", "another":
        path = tmp_path / name
        assert (owner(path), mode(path)) == ((nobody.pw_uid, nobody.pw_gid), 0o660)


def test_the_mode_follows_the_settings_in_force(start, tmp_path):
    server = start("--admin", f"unix:{tmp_path}/admin", settings="socket-mode = 666")
    assert mode(tmp_path / "main") == mode(tmp_path / "admin") == 0o666
    for settings, outcome, expected in [
        ("socket-mode = 0600", "finished", 0o600),
        ("socket-mode = 777\nlisten-typo = 1", "failed", 0o600),
        ("", "finished", 0o755),
    ]:
        (tmp_path / "a.ini").write_text(settings)
        assert server.reload().startswith(outcome)
        assert mode(tmp_path / "main") == mode(tmp_path / "admin") == expected


def test_a_reload_keeps_a_mode_that_was_set_by_hand(start, tmp_path):
    server = start(*(["--user", "nobody"] if IS_ROOT else []))
    os.chmod(tmp_path / "main", 0o777)
    assert server.reload() == "finished"
    assert mode(tmp_path / "main") == 0o777


@pytest.mark.parametrize("text", ["66", "888", "1777", "rw-"])
def test_a_mode_that_is_not_one_is_refused(launch, text):
    server = launch(HELLO, "--listen", 0, "--socket-mode", text)
    assert server.wait() == 2
    assert "three octal digits" in server.log
