"""Linking against the installed library: CMake, C++, what gets loaded, and the binary interface."""

import os
import re
import shlex
import shutil
import sys

import pytest

from support import ROOT, abi
from support.installing import CC, CXX, STRICT, make, pkg_config, run

pytestmark = pytest.mark.plain

EXAMPLES = ROOT / "docs/examples"
PAGE = (ROOT / "docs/linking.md").read_text()
OPTIONAL = {"z", "nghttp2", "sodium", "hiredis"}

only_64_bits = pytest.mark.skipif(sys.maxsize < 2**32, reason="the record has 64-bit layouts")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    make("install-library", f"PREFIX={folder}")
    return folder


@pytest.fixture
def finding(prefix):
    """The variables with which builds and programs find the library."""
    return {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}


def loaded_by(program, **variables):
    listing = run("ldd", program, env={**os.environ, **variables})
    assert "not found" not in listing
    return set(re.findall(r"^\tlib([\w-]+)\.so", listing, re.MULTILINE))


def assert_echoes(server):
    client = server.connect()
    client.sendall(b"linked\n")
    assert client.makefile("rb").readline() == b"linked\n"


@pytest.mark.parametrize(
    "example, needed",
    [("echo", set()), ("files", {"nghttp2", "z"}), ("statsd", {"sodium"})],
)
def test_a_program_loads_only_what_it_uses(example, needed, prefix, finding, serve, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "fyke")
    run(*CC, EXAMPLES / f"{example}.c", "-Wl,--no-as-needed", *flags, "-o", tmp_path / example)
    assert loaded_by(tmp_path / example, **finding) & OPTIONAL == needed
    assert run(tmp_path / example, "--version", env={**finding, "LD_BIND_NOW": "1"})


def test_the_optional_libraries_serve(prefix, finding, serve, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "fyke")
    run(*CC, EXAMPLES / "files.c", *flags, "-o", tmp_path / "files")
    (tmp_path / "page.txt").write_text(PAGE)
    server = serve(tmp_path / "files", "--workers", 1, "--root", tmp_path, env=finding)
    curl = ["curl", "-si", "--noproxy", "*", "--http2-prior-knowledge", "--compressed"]
    response = run(*curl, f"http://{server.address}/page.txt")
    assert response.startswith("HTTP/2 200") and "content-encoding: gzip" in response
    assert response.endswith(PAGE)


def test_a_loop_that_is_linked_statically_needs_neither_tls_nor_a_file_parser(prefix, tmp_path):
    flags = [f"-I{prefix}/include", prefix / "lib/libfyke.a", "-pthread", "-lbsd", "-luring"]
    run(*CC, EXAMPLES / "rpc-client.c", *flags, "-o", tmp_path / "client")
    assert loaded_by(tmp_path / "client") & {*OPTIONAL, "ssl", "crypto", "inih"} == set()


def test_cmake_finds_an_installation_that_has_moved(serve, redis, tmp_path):
    first, moved, build = tmp_path / "first", tmp_path / "a new place", tmp_path / "build"
    make("install-library", f"PREFIX={first}", f"INCLUDEDIR={first}/other/include")
    first.rename(moved)

    # The page's project, once more in a subfolder that links statically, and with a Redis client.
    (page,) = blocks("cmake")
    start, programs = page.split("\n\n", 1)
    programs += "add_executable(hits hits.c)\ntarget_link_libraries(hits PRIVATE fyke::redis)\n"
    static = re.sub(r"\((echo|hits) ", r"(static-\1 ", programs)
    for version in ("0.1", "0.2.999", "0.3"):
        programs += f"find_package(fyke {version} QUIET)\n"
        programs += f'if(fyke_FOUND)\n message(FATAL_ERROR "taken for {version}")\nendif()\n'
    for folder, text in [
        (tmp_path, f"{start}\nadd_subdirectory(static)\n{programs}"),
        (tmp_path / "static", f"set(fyke_USE_STATIC_LIBS ON)\n{static}"),
    ]:
        folder.mkdir(exist_ok=True)
        (folder / "CMakeLists.txt").write_text(text)
        for name in ("echo.c", "hits.c"):
            shutil.copy(EXAMPLES / name, folder)
    settings = [f"-DCMAKE_PREFIX_PATH={moved}", "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--no-as-needed"]
    run("cmake", "-S", tmp_path, "-B", build, *settings)
    run("cmake", "--build", build)

    for variant, loaded in [("", {"fyke"}), ("static/static-", set())]:
        echo, hits = build / f"{variant}echo", build / f"{variant}hits"
        assert loaded_by(echo) & {*OPTIONAL, "fyke"} == loaded
        assert loaded_by(hits) & {*OPTIONAL, "fyke"} == loaded | {"hiredis"}
        assert_echoes(serve(echo, "--workers", 1))
        server = serve(hits, "--workers", 1, "--redis", redis.url)
        assert server.http().request("GET", "/").status == 200


def test_the_page_builds_its_programs_as_it_says(finding, serve, tmp_path):
    shutil.copy(EXAMPLES / "echo.c", tmp_path)
    (tmp_path / "greeter.cc").write_text(*blocks("cpp"))
    compilers = {"cc": CC, "c++": CXX}
    for line in blocks("sh"):
        compiler, arguments = line.split(" ", 1)
        script = f"{shlex.join(compilers[compiler])} {arguments}"
        run("sh", "-c", script, cwd=tmp_path, env={**os.environ, **finding})

    assert_echoes(serve(tmp_path / "echo", "--workers", 1, env=finding))
    server = serve(tmp_path / "greeter", "--workers", 1, env=finding)
    assert server.http().request("GET", "/").body == b"hello"


def test_the_lists_of_cxx_keep_their_contents(prefix, finding, serve, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "fyke")
    compiler = [*CXX, "-std=c++20", *STRICT, "-Wno-missing-field-initializers"]
    source = ROOT / "tests/e2e/programs/lists.cc"
    run(*compiler, "-fsanitize=address", source, *flags, "-o", tmp_path / "lists")

    # The library is not instrumented, so what has been freed is overwritten for it.
    variables = {**finding, "ASAN_OPTIONS": "max_free_fill_size=4096"}
    server = serve(tmp_path / "lists", "--workers", 1, "--greeting", "ahoy", env=variables)
    assert server.http().request("POST", "/greet", b"four").body == b"ahoy!"
    assert server.http().request("POST", "/greet", b"more!").status == 413
    assert server.http().request("GET", "/other").status == 404


def differences(include, prefix):
    """The lines of the record that no longer hold, and those that it lacks."""
    recorded = set((ROOT / "lib/abi.txt").read_text().splitlines())
    actual = set(abi.describe(include, prefix.glob("lib/*.so.*.*.*")))
    return sorted(recorded - actual), sorted(actual - recorded)


@only_64_bits
def test_the_binary_interface_is_the_recorded_one(prefix):
    broken, added = differences(prefix / "include", prefix)
    assert broken == [], "this breaks programs that were built earlier: see docs/linking.md"
    assert added == [], "`make abi` records what is new"


@only_64_bits
def test_the_record_tells_growth_from_a_break(prefix, tmp_path):
    shutil.copytree(prefix / "include/fyke", tmp_path / "fyke")
    for header, old, new in [
        ("timeout.h", "uint64_t reserved_[2];", "bool extra; uint64_t reserved_[1];"),
        ("topic.h", "uint64_t reserved_[2];", "bool extra[9]; uint64_t reserved_[2];"),
        ("handler.h", "fk_fail(fk_ctx *ctx, int err)", "fk_fail(fk_ctx *ctx, size_t err)"),
        ("option.h", "FK_SOCKET_PATH,", "FK_SOCKET_PATH = 7,"),
    ]:
        path = tmp_path / "fyke" / header
        path.write_text(path.read_text().replace(old, new))

    broken, added = differences(tmp_path, prefix)
    assert broken == [
        "FK_SOCKET_PATH = 2",
        "fk_fail@@FYKE_0.2 in libfyke: void (fk_ctx *, int)",
        "fk_topic_options: 24 bytes",
    ]
    assert "fk_timeout_options.extra at 8: _Bool" in added
