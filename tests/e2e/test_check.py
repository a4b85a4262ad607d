"""`fyke check` against Redis, and the documents that are made from the option table."""

import contextlib
import re
import socket
import subprocess

import pytest

from support import BUILD, ROOT, reference
from support.network import free_port


@pytest.mark.plain
def test_the_reference_and_the_sample_are_up_to_date():
    for path, content in reference.documents(BUILD / "fyke").items():
        assert (ROOT / path).read_text() == content, "run `make reference`"


def test_the_sample_is_good_as_it_is_and_with_its_defaults_set(launch, tmp_path):
    sample = (ROOT / "docs/fyke.conf").read_text()
    defaults, count = re.subn(r"^#(?!role)([a-z-]+ = [^A-Z\n]+)$", r"\1", sample, flags=re.M)
    assert count >= 8
    for text in (sample, defaults):
        (tmp_path / "fyke.conf").write_text(text)
        assert launch("fyke", "check", "--config", tmp_path / "fyke.conf").wait() == 0


def test_check_says_of_each_redis_whether_it_answers(launch, start_redis, tmp_path):
    place = start_redis("--requirepass", "hush").url.removeprefix("redis://")
    good = launch("fyke", "check", "--redis", f"redis://:hush@{place}")
    assert good.wait() == 0
    assert good.stdout == f"fyke: Redis at {place} answers\nfyke: the configuration is good\n"

    (tmp_path / "fyke.conf").write_text(
        f"redis = redis://:hush-not@{place}\n"
        f"[token a]\ntoken = a\nrole = full\nredis = redis://:hush@127.0.0.1:{free_port()}\n"
        f"[token b]\ntoken = b\nrole = full\nredis = redis://:hush@{place}\n"
    )
    bad = launch("fyke", "check", "--config", tmp_path / "fyke.conf")
    assert bad.wait() == 1
    assert bad.stdout == f"fyke: Redis at {place} for [token b] answers\n"
    assert f"Redis at {place} cannot be used" in bad.log and "[token a] cannot be used" in bad.log
    assert "hush" not in bad.log


def test_check_misses_the_program_of_the_private_redis(launch, tmp_path):
    run = launch("fyke", "check", env={"PATH": str(tmp_path)})
    assert run.wait() == 1
    assert "no redis-server or valkey-server in PATH" in run.log


def test_a_reload_does_not_need_redis(start_gateway):
    assert start_gateway(f"redis://127.0.0.1:{free_port()}").reload() == "finished"


def test_check_finds_a_pid_file_that_cannot_be_written(launch, tmp_path):
    run = launch("fyke", "check", "--pid-file", tmp_path / "missing/pid")
    assert run.wait() == 1
    assert "cannot write the pid file" in run.log


def test_a_reloading_master_does_not_wait_for_a_silent_redis(start_gateway, cleanup, tmp_path):
    silent = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    silent.bind(str(tmp_path / "silent"))
    silent.listen(1024)
    silent.setblocking(False)

    def callers():
        pids = set()
        with contextlib.suppress(BlockingIOError):
            while link := cleanup.enter_context(silent.accept()[0]):
                pids.add(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED))
        return pids

    server = start_gateway(f"unix:{tmp_path}/silent", "--cache", "*")
    assert server.pid in callers()
    assert server.reload() == "finished"
    assert server.pid not in callers()


def test_output_that_cannot_be_written_is_a_failure(environment):
    with open("/dev/full", "w") as full:
        run = subprocess.run([BUILD / "fyke", "--version"], stdout=full, env=environment)
    assert run.returncode == 1


@pytest.mark.parametrize(
    "listen, admin", [("8001", "127.0.0.1:8001"), ("0.0.0.0:8001", "8001"), ("unix:a", "unix:a")]
)
def test_check_finds_addresses_that_exclude_each_other(launch, listen, admin):
    run = launch("fyke", "check", "--listen", listen, "--admin", admin)
    assert run.wait() == 1
    assert f"cannot listen on both {listen} and {admin}" in run.log
