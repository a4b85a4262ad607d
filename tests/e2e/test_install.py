"""`make install`, and building against what it installs with pkg-config alone."""

import os
import re
import shlex
import shutil
import subprocess

import grpc
import pytest

from support import DEADLINE, ROOT, symbols
from support.installing import CC, CXX, STRICT, make, pkg_config, run

pytestmark = pytest.mark.plain

COMMANDS = "serve check status health top reload scale stop slow hot".split()
COMMANDS += ["backup", "restore"]


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={folder}")
    return folder


@pytest.fixture
def build_example(prefix, tmp_path):
    def build_example(name, package, static):
        shutil.copy(ROOT / f"docs/examples/{name}.c", tmp_path)
        flags = pkg_config(prefix, "--cflags", "--libs", *["--static"] * static, package)
        run(*CC, *["-static"] * static, f"{name}.c", *flags, "-o", name, cwd=tmp_path)
        return tmp_path / name

    return build_example


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_echo_builds_and_runs_outside_the_tree(static, prefix, build_example, serve):
    program = build_example("echo", "fyke", static)
    assert ("[libfyke.so." in run("readelf", "--dynamic", program)) != static

    libraries = {} if static else {"LD_LIBRARY_PATH": str(prefix / "lib")}
    client = serve(program, "--workers", 2, env=libraries).connect()
    client.sendall(b"installed\n")
    assert client.makefile("rb").readline() == b"installed\n"


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_so_does_a_redis_client(static, prefix, build_example, serve, redis):
    program = build_example("hits", "fyke-redis", static)
    libraries = {} if static else {"LD_LIBRARY_PATH": str(prefix / "lib")}
    server = serve(program, "--workers", 1, "--redis", redis.url, env=libraries)
    assert server.http().request("GET", "/").status == 200
    assert redis.call("DBSIZE") == 1


def test_the_web_guide_builds_its_service_as_it_says(prefix, serve, redis, tmp_path):
    (line,) = re.findall(r"^cc notes\.c .*", (ROOT / "docs/web.md").read_text(), re.MULTILINE)
    shutil.copy(ROOT / "docs/examples/notes.c", tmp_path)
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    run("sh", "-c", line.replace("cc", shlex.join(CC), 1), cwd=tmp_path, env=environment)

    libraries = {"LD_LIBRARY_PATH": str(prefix / "lib")}
    server = serve(tmp_path / "notes", "--workers", 1, "--redis", redis.url, env=libraries)
    assert server.http().request("GET", "/notes/ada").json() == []


def test_the_grpc_page_builds_its_servers_as_it_says(prefix, serve, tmp_path):
    page = (ROOT / "docs/grpc.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    for name in ("grpc-greeter.c", "greeter.proto"):
        shutil.copy(ROOT / "docs/examples" / name, tmp_path)
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    script = blocks["sh"].replace("\ncc ", f"\n{shlex.join(CC)} ")
    run("sh", "-ec", script, cwd=tmp_path, env=environment)
    flags = pkg_config(prefix, "--cflags", "--libs", "fyke")
    run(*CC, "-xc", "-", *flags, "-o", "echo", input=blocks["c"], cwd=tmp_path)

    for program, method, reply in [
        ("echo", "/demo.Echo/Say", b"\n\x03Ada"),
        ("grpc-greeter", "/helloworld.Greeter/SayHello", b"\n\x0bHello, Ada!"),
    ]:
        libraries = {"LD_LIBRARY_PATH": str(prefix / "lib")}
        server = serve(tmp_path / program, "--workers", 1, env=libraries)
        with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
            assert channel.unary_unary(method)(b"\n\x03Ada", DEADLINE) == reply


def test_the_command_and_the_packages_give_one_version(prefix):
    core, client = pkg_config(prefix, "--modversion", "fyke", "fyke-redis")
    assert core == client == run(prefix / "bin/fyke", "--version").split()[-1]


@pytest.mark.parametrize(
    "compiler", [[*CC, "-xc", "-std=c11"], [*CXX, "-xc++", "-std=c++11"]], ids=["C11", "C++11"]
)
def test_each_header_compiles_alone(compiler, prefix, tmp_path):
    for header in symbols.PUBLIC_HEADERS:
        (tmp_path / header.stem).write_text(f"#include <fyke/{header.name}>\n" * 2)
    if "-xc++" in compiler:
        (tmp_path / "cxx").write_text("#include <fyke/cxx.hpp>\n" * 2)
    flags = pkg_config(prefix, "--cflags", "fyke")
    run(*compiler, *STRICT, *flags, "-fsyntax-only", *tmp_path.iterdir())


def test_every_public_name_links_from_cxx(prefix, tmp_path):
    lines = [f"#include <fyke/{header.name}>" for header in symbols.PUBLIC_HEADERS]
    for header in symbols.PUBLIC_HEADERS:
        lines += [f"auto use_{name} = &{name};" for name in symbols.declared(header)]
    (tmp_path / "all.cc").write_text("\n".join([*lines, "int main() {}", ""]))
    run(*CXX, "all.cc", *pkg_config(prefix, "--cflags", "--libs", "fyke-redis"), cwd=tmp_path)


@pytest.mark.parametrize("macro", ["FK_PIPELINE", "FK_OPTIONS"])
def test_cxx_is_not_offered_a_list_that_would_dangle(macro, prefix):
    flags = pkg_config(prefix, "--cflags", "fyke")
    source = f"#include <fyke/server.h>\n{macro}(1)"
    assert run(*CXX, *flags, "-xc++", "-E", "-", input=source).split()[-1] == f"{macro}(1)"


def test_the_shared_libraries_export_exactly_the_public_names(prefix):
    libraries = prefix.glob("lib/*.so.*.*.*")
    exported = [name.split("@@") for library in libraries for name in symbols.exported(library)]
    public = [name for name, version in exported if not version.startswith("FYKE_PRIVATE_")]
    assert sorted(public) == sorted(set().union(*map(symbols.declared, symbols.PUBLIC_HEADERS)))


def test_the_static_libraries_keep_to_their_prefix(prefix):
    names = [name for _, name in symbols.defined(*prefix.glob("lib/*.a"))]
    assert names
    assert {name for name in names if not name.startswith("fk_")} == set()


def test_a_staged_installation_names_only_the_prefix_and_uninstalls_cleanly(prefix, tmp_path):
    stage, final = tmp_path / "a stage", tmp_path / "final"
    staged = stage / final.relative_to("/")
    (staged / "lib").mkdir(parents=True)
    (staged / "lib/libfyke-other.so").touch()

    make("install", f"DESTDIR={stage}", f"PREFIX={final}")
    assert files_under(staged) == files_under(prefix) | {"lib/libfyke-other.so"}
    assert not final.exists()
    assert pkg_config(staged, "--libs", "fyke") == [f"-L{final}/lib", "-lfyke"]

    make("uninstall", f"DESTDIR={stage}", f"PREFIX={final}")
    assert files_under(staged) == {"lib/libfyke-other.so"}
    assert not (staged / "include/fyke").exists()


def test_the_manual_is_installed_as_it_is_in_the_tree(prefix):
    expected = {f"docs/{name}" for name in files_under(ROOT / "docs")}
    expected |= {"README.md", "CHANGELOG.md", "LICENSE"}
    assert files_under(prefix / "share/doc/fyke") == expected


def test_an_edited_configuration_outlasts_installing_and_uninstalling(tmp_path):
    config = tmp_path / "etc/fyke/fyke.conf"
    config.parent.mkdir(parents=True)
    config.write_text("workers = 3\n")
    make("install-command", f"PREFIX={tmp_path}")
    make("uninstall", f"PREFIX={tmp_path}")
    assert config.read_text() == "workers = 3\n"


def flags_of(prefix, command):
    return re.findall(r"^  (--[\w-]+)", run(prefix / "bin/fyke", command, "--help"), re.MULTILINE)


def test_the_manual_has_every_command_with_its_options(prefix):
    manual = (prefix / "share/man/man1/fyke.1").read_text().replace("\\&", "").replace("\\-", "-")
    parts = {part.split()[0]: part for part in manual.split('.SS "fyke ')[1:]}
    assert list(parts) == COMMANDS
    for command, part in parts.items():
        assert re.findall(r"^\\fB(--[\w-]+)", part, re.MULTILINE) == flags_of(prefix, command)
    assert "--listen" in parts["serve"] and "@" not in manual.split(".SH FILES")[1]


def complete(prefix, *words):
    script = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _fyke "$1" "${@: -1}" "${@: -2:1}"; IFS=$'\\n'; echo -n "${COMPREPLY[*]}" """
    completion = prefix / "share/bash-completion/completions/fyke"
    return run("bash", "-c", script, completion, prefix / "bin/fyke", *words).splitlines()


def test_bash_completes_commands_options_and_choices(prefix):
    assert complete(prefix, "") == [*COMMANDS, "--help", "--version"]
    for command in COMMANDS:
        expected = flags_of(prefix, "serve" if command == "check" else command)
        assert complete(prefix, command, "--") == expected
    assert complete(prefix, "serve", "--pin-cpus", "--acc") == ["--access-log"]
    assert complete(prefix, "serve", "--log-format", "") == ["text", "json"]
    assert complete(prefix, "serve", "--log-level", "") == ["error", "warn", "info", "debug"]
    assert complete(prefix, "serve", "--dispatch", "=", "s") == ["source-hash"]
    assert complete(prefix, "serve", "--workers", "") == []
    assert complete(prefix, "restore", "") == [], "a file, which bash itself completes"


@pytest.mark.thorough
def test_systemd_accepts_the_units_and_finds_the_service_confined(prefix):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    manuals = {**os.environ, "MANPATH": str(prefix / "share/man")}
    command = ["systemd-analyze", "verify", *units]
    result = subprocess.run(command, capture_output=True, text=True, env=manuals)
    assert result.returncode == 0 and "fyke" not in result.stderr, result.stderr
    run("systemd-analyze", "security", "--offline=yes", "--threshold=25", units[0])
