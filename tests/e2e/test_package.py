"""The gateway outside the checkout: from the packages of `make deb`, and from a fresh clone."""

import configparser
import os
import re
import shlex
import shutil
import signal
import subprocess
from string import Template

import pytest

from support import BUILD, ROOT, children, wait_until
from support.gateway import GatewayClient
from support.processes import command_line
from support.server import LISTENING

pytestmark = [pytest.mark.thorough, pytest.mark.plain]


def run(*command, **options):
    return subprocess.check_output([*map(str, command)], text=True, **options)


def package(pattern):
    [path] = (BUILD / "deb").glob(f"{pattern}_*.deb")
    return path


def dependencies(pattern):
    return run("dpkg-deb", "--field", package(pattern), "Depends")


@pytest.fixture
def root(tmp_path):
    for name in ["fyke", "libfyke[0-9]*", "libfyke-dev", "fyke-doc"]:
        run("dpkg-deb", "--extract", package(name), tmp_path)
    return tmp_path


def test_the_packages_name_what_they_need():
    for name in ["redis-server", "libssl", "libbsd", "libinih"]:
        assert name in dependencies("fyke")
    assert re.search(r"libfyke\d.* libhiredis-dev", dependencies("libfyke-dev"))
    assert run("dpkg-deb", "--info", package("fyke"), "conffiles") == "/etc/fyke/fyke.conf\n"
    assert set(re.findall(r" (\w+/\w+) ", run("dpkg-deb", "-c", package("fyke")))) == {"root/root"}


def test_removal_stops_the_socket_before_the_service():
    script = run("dpkg-deb", "--info", package("fyke"), "prerm")
    assert re.findall(r"deb-systemd-invoke stop '?fyke\.(\w+)", script) == ["socket", "service"]


def test_the_units_commands_serve_and_reload(root, serve, environment):
    [unit] = root.glob("**/systemd/system/fyke.service")
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(unit)

    def command(key, **variables):
        line = Template(parser["Service"][key]).substitute(variables)
        return [f"{root}{word}" if word[0] == "/" else word for word in shlex.split(line)]

    server = serve(*command("ExecStart"), cwd="/")
    client = GatewayClient(server, (root / "var/lib/fyke/token").read_text().strip())
    assert client.call("INCR", "n") == 1

    reload = command("ExecReload", MAINPID=server.pid)
    assert subprocess.run(reload, env=environment).returncode == 0
    (root / "etc/fyke/fyke.conf").write_text("wokers = 1\n")
    assert subprocess.run(reload, env=environment).returncode == 1
    assert client.call("INCR", "n") == 2


def test_a_packaged_example_builds_against_the_packaged_library(root, serve):
    [library] = root.glob("usr/lib/*/libfyke.so")
    source = root / "usr/share/doc/fyke/docs/examples/hello.c"
    flags = [f"-I{root}/usr/include", library, f"-Wl,-rpath,{library.parent}"]
    run("cc", source, *flags, "-o", root / "hello")
    assert serve(root / "hello").http().request("GET", "/").body == b"Hello, World!"
    assert (library.parent / "cmake/fyke/fyke-config.cmake").exists()
    assert (root / "usr/share/doc/fyke/docs/guide.md").exists()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="there is no repository to clone")
def test_make_run_in_a_fresh_clone(tmp_path, launch, environment):
    """The clone has what is committed."""
    source = ["--upload-pack", "git -c safe.directory='*' upload-pack", ROOT.as_uri()]
    run("git", "clone", "--quiet", "--depth", 1, *source, tmp_path)
    for name in ["MAKEFLAGS", "MAKELEVEL", "MFLAGS", "BUILD"]:
        environment.pop(name, None)
    environment["CFLAGS"] = "-O0"  # `make test` tries the default flags, which take a minute
    run("make", "AUTO_INSTALL=no", "build/fyke", cwd=tmp_path, env=environment)

    make = launch(shutil.which("make"), "AUTO_INSTALL=no", "run", "ARGS=--listen 0", cwd=tmp_path)
    make.wait_for_log(LISTENING)
    assert "redis-server" not in make.log
    curl = wait_until(lambda: re.search(r"curl .*", make.stdout), "the banner")[0]
    assert run("sh", "-c", curl) == '{"result":"PONG"}'

    [master] = children(make.pid)
    assert command_line(master).startswith("fyke: master")
    os.kill(master, signal.SIGINT)
    assert make.wait() == 0
