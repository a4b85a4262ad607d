"""The example `files`: static files and compression, with curl, wget and Chromium as clients."""

import email
import gzip
import os
import random
import re
import resource
import socket
import subprocess
import zlib

import pytest
from support import BUILD, format_request, wait_until
from support.browser import chromium
from support.gateway import error_of
from support.processes import descriptors
from support.tls import HttpsConnection, make_identity, trusting

NOISE = random.Random(1).randbytes(8_000_000)
TEXT = NOISE.hex().encode()
SMALL = TEXT[:4096]
DATE, TIME = "Sun, 06 Nov 1994 08:49:37 GMT", 784111777
EARLIER = "Sun, 06 Nov 1994 08:49:36 GMT"
GZIP = {"Accept-Encoding": "gzip"}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    (root / "docs").mkdir(parents=True)
    (root / "index.html").write_text("top")
    (root / "docs/index.html").write_text("docs")
    (root / ".hidden").write_text("secret")
    (root / "a.txt").write_bytes(SMALL)
    (root / "large.bin").write_bytes(NOISE)
    os.utime(root / "a.txt", (TIME, TIME))
    (tmp_path / "outside").write_text("secret")
    return root


@pytest.fixture
def start(serve, root):
    def start(*options, program="examples/files", **popen_options):
        return serve(program, "--root", root, "--workers", 1, *options, **popen_options)

    return start


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def get(server):
    client = server.http()
    return lambda target, headers=None: client.request("GET", target, None, headers)


def run(*command):
    environment = {"PATH": os.environ["PATH"]}  # with no proxy
    return subprocess.run(command, check=True, capture_output=True, env=environment).stdout


def test_types_index_pages_and_methods(server, root, get):
    (root / "a b%é.SVG").write_text("<svg/>")
    (root / "empty").touch()
    for target, kind, body in [
        ("/", "text/html; charset=utf-8", b"top"),
        ("/docs/?a", "text/html; charset=utf-8", b"docs"),
        ("/a%20b%25%C3%A9.SVG", "image/svg+xml", b"<svg/>"),
        ("/empty", "application/octet-stream", b""),
        ("/large.bin", "application/octet-stream", NOISE),
    ]:
        response, head = get(target), server.http().request("HEAD", target)
        assert (response.status, response.headers["content-type"]) == (200, kind)
        assert response.body == body
        assert head.headers["content-length"] == str(len(body))

    response = get("/docs?a=1")
    assert (response.status, response.headers["location"]) == (301, "./docs/?a=1")
    assert run("curl", "-sfL", f"http://{server.address}/docs") == b"docs"
    response = server.http().request("PUT", "/a.txt", b"x")
    assert (response.status, response.headers["allow"]) == (405, "GET, HEAD")


def test_a_wrong_method_is_refused_before_its_body_comes(server):
    client = server.http()
    client.send(format_request("POST", "/a.txt", None, {"Content-Length": "1000"}))
    response = client.response()
    assert (response.status, response.headers["allow"]) == (405, "GET, HEAD")


def test_no_path_or_link_leaves_the_root_and_only_files_are_served(root, get, server):
    links = {
        "up": "../outside",
        "absolute": root.parent / "outside",
        "parent": "..",
        "docs/deep": "../../outside",
        "chain": "docs/deep",
        "loop": "loop",
        "docs/back": "../a.txt",
        "alias": "./docs/",
        "self": ".",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "fifo")
    (root / "bare").mkdir()
    (root / ".well-known").mkdir()
    (root / ".well-known/token").write_bytes(SMALL)

    for target in ["/../outside", "/docs/%2e%2E/a.txt", "/./a.txt", "/a.txt%00", "/%", "/%zz"]:
        assert "the path has a" in error_of(get(target), 400), target
    for target in [
        *("/up", "/absolute", "/parent/outside", "/docs/deep", "/alias/deep", "/chain", "/loop"),
        *("/..%2foutside", "/docs%2Findex.html", "//docs", "/docs//index.html", "/a.txt/"),
        *("/.hidden", "/%2ehidden", "/fifo", "/fifo/a", "/bare/", "/%252e%252e/outside"),
        *("/" + "a" * 300, "/self" * 17 + "/a.txt", "/a" * 3000),
    ]:
        assert error_of(get(target), 404) == "there is no such file", target
    for target in ["/docs/back", "/alias/back", "/self/self/a.txt", "/.well-known/token"]:
        assert get(target).body == SMALL, target
    assert server.complaints == []


def test_conditions(get):
    headers = get("/a.txt").headers
    tag = headers["etag"]
    assert headers["last-modified"] == DATE
    for status, conditions in [
        (304, {"If-None-Match": f'"x", W/{tag}'}),
        (304, {"If-None-Match": "*", "Range": "bytes=x"}),
        (200, {"If-None-Match": '"x"', "If-Modified-Since": DATE}),
        (304, {"If-Modified-Since": DATE}),
        (304, {"If-Modified-Since": "Sunday, 06-Nov-94 08:49:37 GMT"}),
        (304, {"If-Modified-Since": "Sun Nov  6 08:49:37 1994"}),
        (200, {"If-Modified-Since": EARLIER}),
        (200, {"If-Modified-Since": "tomorrow"}),
        (200, {"If-Match": f'"x",{tag}', "If-Unmodified-Since": EARLIER}),
        (412, {"If-Match": f"W/{tag}", "If-None-Match": tag}),
        (412, {"If-Unmodified-Since": EARLIER}),
        (200, {"If-Unmodified-Since": DATE}),
        (206, {"Range": "bytes=1-", "If-Range": tag}),
        (206, {"Range": "bytes=1-", "If-Range": DATE}),
        (200, {"Range": "bytes=1-", "If-Range": f"W/{tag}"}),
        (200, {"Range": "bytes=1-", "If-Range": EARLIER}),
    ]:
        response = get("/a.txt", conditions)
        assert response.status == status, conditions
        assert status == 412 or response.headers["etag"] == tag


@pytest.mark.parametrize("target, data", [("/a.txt", SMALL), ("/large.bin", NOISE)], ids="sl")
def test_ranges(get, target, data):
    size = len(data)
    for text, first, end in [
        ("0-0", 0, 1),
        ("5-", 5, size),
        ("-7", size - 7, size),
        (f"9-{10**30}", 9, size),
        (f"-{size + 1}", 0, size),
        (f"{size}-, 3-2000", 3, 2001),
    ]:
        response = get(target, {"Range": f"bytes={text}", **GZIP})
        assert (response.status, response.body) == (206, data[first:end])
        assert response.headers["content-range"] == f"bytes {first}-{end - 1}/{size}"

    response = get(target, {"Range": "bytes=10-19,-3"})
    head = f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + response.body).get_payload()
    assert [(part["content-range"], part.get_payload(decode=True)) for part in parts] == [
        (f"bytes 10-19/{size}", data[10:20]),
        (f"bytes {size - 3}-{size - 1}/{size}", data[-3:]),
    ]

    for text, cause in [
        *((f"bytes={text}", "malformed") for text in ["", "-", "5-4", "a-", "1", "+1-2", "1-2-3"]),
        ("0-1", "unit"),
        (f"bytes={size}-,-0", "past the end"),
        ("bytes=0-,0-0", "more than the file"),
        ("bytes=" + ",".join(f"{n}-{n}" for n in range(17)), "too many"),
    ]:
        response = get(target, {"Range": text})
        assert cause in error_of(response, 416), text
        assert response.headers["content-range"] == f"bytes */{size}"
    assert get(target, {"Range": "lines=1-2"}).status == 200


def test_curl_and_wget_resume_and_decompress(server, root, tmp_path):
    (root / "large.txt").write_bytes(TEXT[:1_000_000])
    url, copy = f"http://{server.address}", tmp_path / "copy"
    for command in [["wget", "-q", "-c", "-O"], ["curl", "-sf", "-C-", "-o"]]:
        copy.write_bytes(b"-" * 1000)
        run(*command, copy, f"{url}/large.bin")
        assert copy.read_bytes() == b"-" * 1000 + NOISE[1000:]

    for command in [["wget", "-qO-", "--compression=gzip"], ["curl", "-sf0", "--compressed"]]:
        assert run(*command, f"{url}/large.txt") == TEXT[:1_000_000]
    assert len(run("curl", "-sfH", "Accept-Encoding: gzip", f"{url}/large.txt")) < 600_000


def test_a_compressed_file_is_revalidated_by_its_weak_tag(get, server):
    plain, packed = get("/a.txt"), get("/a.txt", GZIP)
    assert gzip.decompress(packed.body) == SMALL
    assert packed.headers["etag"] == "W/" + plain.headers["etag"]
    assert plain.headers["vary"] == packed.headers["vary"] == "Accept-Encoding"

    again = get("/a.txt", {**GZIP, "If-None-Match": packed.headers["etag"]})
    assert (again.status, again.headers["etag"]) == (304, packed.headers["etag"])
    assert "content-encoding" not in get("/large.bin", GZIP).headers


def test_pipelined_responses_of_each_kind_keep_their_order(server, root):
    (root / "large.txt").write_bytes(TEXT[:500_000])
    requests = [("GET", "/large.txt"), ("HEAD", "/large.txt"), ("GET", "/"), ("GET", "/large.bin")]
    client = server.http()
    client.send(b"".join(format_request(*each, None, GZIP) for each in requests * 3))
    client.socket.shutdown(socket.SHUT_WR)
    for _ in range(3):
        text, head, index, noise = (client.response(method) for method, _ in requests)
        assert gzip.decompress(text.body) == TEXT[:500_000]
        assert head.headers["content-encoding"] == "gzip"
        assert (index.body, noise.body) == (b"top", NOISE)
    assert client.at_end()


def test_precompressed_siblings(root, get):
    for suffix, age in [("gz", 0), ("br", 0), ("zst", 1)]:
        (root / f"a.txt.{suffix}").write_text(suffix)
        os.utime(root / f"a.txt.{suffix}", (TIME - age, TIME - age))
    for accepted, coding, body in [
        ("gzip, br, zstd", "br", b"br"),
        ("gzip, br;q=0.9", "gzip", b"gz"),
        ("zstd", None, SMALL),
    ]:
        response = get("/a.txt", {"Accept-Encoding": accepted})
        assert (response.headers.get("content-encoding"), response.body) == (coding, body)
        assert response.headers["content-type"] == "text/plain; charset=utf-8"


def test_siblings_of_one_size_and_time_have_tags_of_their_own(root, get):
    for name in ("b.txt", "b.txt.gz", "b.txt.br"):
        (root / name).write_text(name[-2:])
        os.utime(root / name, (TIME, TIME))
    tags = {
        coding: get("/b.txt", {"Accept-Encoding": coding}).headers["etag"]
        for coding in ("identity", "gzip", "br")
    }
    for coding, tag in tags.items():
        is_held = coding == "gzip"
        assert get("/b.txt", {**GZIP, "If-None-Match": tag}).status == (304 if is_held else 200)
        resumed = get("/b.txt", {**GZIP, "If-Range": tag, "Range": "bytes=1-"})
        assert resumed.body == (b"z" if is_held else b"gz")


def test_changes_show_and_the_cache_lets_go(server, root, get):
    assert get("/").body == b"top"
    [worker] = server.workers
    idle = len(descriptors(worker))
    assert get("/large.bin").body == NOISE
    with (root / "large.bin").open("ab") as file:
        file.write(b"more")
    assert get("/large.bin").body == NOISE + b"more"

    assert get("/").body == b"top"
    root.rename(root.with_name("old"))
    root.symlink_to("old/docs")
    wait_until(lambda: get("/").body == b"docs", "the new root")
    wait_until(lambda: len(descriptors(worker)) == idle, "the files to be closed")


@pytest.mark.parametrize("limit, most", [(1000, 64), (80, 40)])
def test_the_cache_holds_few_descriptors(start, root, limit, most):
    server = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)))
    client = server.http()
    assert client.request("GET", "/").status == 200
    idle = len(descriptors(server.workers[0]))
    for number in range(100):
        os.link(root / "large.bin", root / f"{number}.bin")
    for number in range(100):
        assert client.request("HEAD", f"/{number}.bin").status == 200
        assert len(descriptors(server.workers[0])) <= idle + most + 1
    assert client.request("GET", "/large.bin").body == NOISE


def begin_download(client, target, headers):
    """The kernel's buffers hold much less than the file."""
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
    client.send(format_request("GET", target, None, headers))
    assert not client.at_end()


@pytest.fixture(params=["plain", "tls"])
def site(request, start, root, tmp_path, cleanup):
    """A server whose old workers exit only once they have moved everything, and two clients."""
    (root / "large.txt").write_bytes(TEXT)
    if request.param == "plain":
        server = start("--drain-timeout", "10m")
        return server, server.http(), server.http()
    authority = make_identity(tmp_path, "authority")
    server = start("--drain-timeout", "10m", *make_identity(tmp_path, "server", authority).options)
    clients = (HttpsConnection(server.address, trusting(authority)) for _ in range(2))
    return server, *map(cleanup.enter_context, clients)


def test_requests_of_a_client_that_does_not_read_take_few_descriptors(site):
    server, greedy, other = site
    assert other.request("GET", "/").status == 200
    idle = len(descriptors(server.workers[0]))
    greedy.send(format_request("GET", "/large.bin") * 300)
    assert not greedy.at_end()
    assert other.request("GET", "/").status == 200
    assert len(descriptors(server.workers[0])) < idle + 10


def test_downloads_move_at_a_reload(site):
    server, noise, text = site
    begin_download(noise, "/large.bin", GZIP)
    begin_download(text, "/large.txt", GZIP)
    old = server.workers
    assert server.reload() == "finished"
    wait_until(lambda: not set(old) & set(server.workers), "the old worker to leave")

    assert noise.response().body == NOISE
    assert gzip.decompress(text.response().body) == TEXT
    assert text.request("GET", "/").body == b"top"
    assert server.complaints == []


@pytest.mark.parametrize("headers", [{}, GZIP], ids=["plain", "gzip"])
def test_a_file_that_shrinks_during_its_download_never_looks_whole(server, root, headers):
    (root / "large.txt").write_bytes(TEXT)
    client = server.http()
    begin_download(client, "/large.txt", headers)
    workers = server.workers
    os.truncate(root / "large.txt", 10)
    with pytest.raises((AssertionError, ConnectionResetError), match="ended|reset"):
        client.response()
    assert server.http().request("GET", "/large.txt").body == TEXT[:10]
    assert server.workers == workers


def test_options_behind_a_router(start):
    client = start(program="tests/e2e/programs/mounted").http()
    response = client.request("GET", "/assets/")
    assert (response.body, response.headers["cache-control"]) == (SMALL, "max-age=60")
    assert client.request("GET", "/assets/.hidden").headers["content-type"] == "text/x-hidden"
    assert client.request("GET", "/assets/docs").headers["location"] == "./docs/"
    assert client.request("GET", "/app/any/page").body == b"top"
    assert client.request("GET", "/assets/missing").status == 410
    assert client.request("POST", "/assets/a.txt", b"x").status == 410


def test_compressed_uploads(start, tmp_path):
    server = start(program="tests/e2e/programs/mounted")
    (tmp_path / "upload").write_bytes(gzip.compress(TEXT[:2_000_000], 1) + gzip.compress(b"end"))
    upload = ["-H", "Content-Encoding: gzip", "--data-binary", f"@{tmp_path}/upload"]
    echo = run("curl", "-sf", "--compressed", *upload, f"http://{server.address}/echo")
    assert echo == TEXT[:2_000_000] + b"end"

    client = server.http()
    bodies = [zlib.compress(bytes(2**26 + 1), 1), zlib.compress(SMALL)[:-1], zlib.compress(SMALL)]
    for body in bodies:
        client.send(format_request("POST", "/echo", body, {"Content-Encoding": "deflate"}))
    assert "too large" in error_of(client.response(), 413)
    assert "ends too soon" in error_of(client.response(), 400)
    assert client.response().body == SMALL


def test_a_compressed_upload_comes_through_a_reload(start):
    server = start(program="tests/e2e/programs/mounted")
    client, (old,) = server.http(), server.workers
    body = gzip.compress(TEXT[:2_000_000], 1)
    request = format_request("POST", "/upload", body, {"Content-Encoding": "gzip"})

    client.send(request[:500_000])
    wait_until(lambda: any(each.startswith("/var/tmp/#") for each in descriptors(old)), "the file")
    assert server.reload() == "finished"
    wait_until(lambda: old not in server.workers, "the old worker to go")
    client.send(request[500_000:])
    assert client.response().body == TEXT[:2_000_000]
    assert server.complaints == []


def test_a_root_that_is_no_folder_is_refused(launch, root):
    program = launch("examples/files", "--root", root / "a.txt")
    assert program.wait() == 2
    assert "a folder that exists" in program.log


@pytest.mark.plain
def test_only_a_program_that_compresses_loads_zlib():
    def loads_zlib(name):
        return re.search(rb"\blibz\.so", run("readelf", "-d", BUILD / "examples" / name))

    assert loads_zlib("files") and not loads_zlib("hello")


@pytest.mark.thorough
def test_chromium_shows_a_site(server, root, tmp_path):
    (root / "index.html").write_text(
        '<!doctype html><link rel=stylesheet href="a.css"><script type=module src="a.mjs"></script>'
    )
    (root / "a.css").write_text("body { width: 1px }")
    (root / "a.css.gz").write_bytes(gzip.compress(b"body { width: 123px }"))
    (root / "a.mjs").write_bytes(b"window.size = '" + TEXT[:500_000] + b"'.length")
    with chromium(tmp_path) as browser:
        page = browser.open(f"http://{server.address}/")
        assert page.run("return size") == 500_000
        assert page.run("return getComputedStyle(document.body).width") == "123px"

        sizes = "performance.getEntriesByName(location + 'a.mjs')[0].transferSize"
        assert 100_000 < page.run(f"return {sizes}") < 300_000
        assert browser.open(f"http://{server.address}/").run(f"return {sizes}") < 1000
        ranged = "fetch('a.txt', {headers: {Range: 'bytes=2-5'}}).then((r) => r.text())"
        assert page.run(f"return {ranged}") == SMALL[2:6].decode()
