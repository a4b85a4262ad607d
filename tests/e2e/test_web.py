"""Routes, forms, cookies, uploads, CORS and event streams, with curl and Chromium as clients."""

import json
import random
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from support import DEADLINE, format_request, wait_until
from support.browser import another_site, chromium
from support.processes import limited

MiB = 1024 * 1024


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture
def start(serve, folder):
    def start(*arguments, workers=1, **options):
        words = ["--workers", workers, "--folder", folder, *arguments]
        return serve("tests/e2e/programs/web", *words, **options)

    return start


def curl_command(server, path, *arguments):
    options = ["--disable", "--silent", "--show-error", "--noproxy", "*"]
    return ["curl", *options, *map(str, arguments), f"http://{server.address}{path}"]


def curl(server, path, *arguments):
    output = subprocess.check_output(curl_command(server, path, *arguments), timeout=DEADLINE)
    answer = json.loads(output or "{}")
    answer.pop("worker", None)
    return answer


def random_file(path, size):
    path.write_bytes(random.Random(size).randbytes(size))
    return path


def open_uploads(pid, folder):
    """The sizes of the files without a name that a worker has open in the folder."""
    sizes = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if link.readlink().parent == folder:
                sizes.append(link.stat().st_size)
        except FileNotFoundError:
            pass
    return sizes


def test_curl_sends_queries_forms_and_cookies(start, tmp_path):
    server, jar, text = start(), tmp_path / "jar", 'a&b=c+ %é"\r\n'
    expected = {"user": "", "t": text}
    assert curl(server, "/query", "--get", "--data-urlencode", f"t={text}") == expected
    assert curl(server, "/form", "--data-urlencode", f"t={text}") == expected
    assert curl(server, "/form", "--form-string", f"t={text}") == expected

    curl(server, "/users/%C3%A9%3B%20Path=%22", "-XPUT", "--cookie-jar", jar)
    assert curl(server, "/query", "--cookie", jar) == {"user": 'é; Path="'}


def test_uploads_larger_than_the_workers_memory_reach_the_disk(start, folder, tmp_path):
    server = start("--memory", "16M")
    large, small = random_file(tmp_path / "large", 40 * MiB), random_file(tmp_path / 'a"é', 5)
    answer = curl(server, "/upload", "-Ft=text", f"-Fone=@{large}", f"-Ftwo=@{small}")
    assert answer == {"user": "", "t": "text", "one": "large", "two": 'a"é'}
    assert (folder / "kept-large").read_bytes() == large.read_bytes()
    assert (folder / 'kept-a"é').read_bytes() == small.read_bytes()

    curl(server, "/upload", "--upload-file", small, "-HTransfer-Encoding: chunked")
    assert (folder / "kept-").read_bytes() == small.read_bytes()
    assert curl(server, "/upload", f"-Ftwo=@{small}")["two"] == "File exists"


def test_an_upload_that_is_refused_or_abandoned_leaves_nothing(start, folder, tmp_path):
    server, file = start("--max-upload", "1M"), random_file(tmp_path / "file", 2 * MiB)
    for framing in [[], ["-HTransfer-Encoding: chunked"]]:
        answer = curl(server, "/upload", f"-Ff=@{file}", *framing)
        assert answer == {"error": "the upload is too large"}

    (worker,) = server.workers
    with server.connect() as client:
        client.sendall(b"PUT /upload HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nabc")
        wait_until(lambda: open_uploads(worker, folder) == [3], "the start of the upload")
    wait_until(lambda: open_uploads(worker, folder) == [], "the file to be closed")
    assert list(folder.iterdir()) == []


def test_an_upload_comes_through_a_reload(start, folder, tmp_path):
    server, content = start(), random.Random(1).randbytes(2 * MiB)
    first = random_file(tmp_path / "first", 1000)
    (old,) = server.workers
    head = b'--B\r\nContent-Disposition: form-data; name=%s; filename="%s"\r\n\r\n'
    options = ["-T-", "-HContent-Type: multipart/form-data; boundary=B", "--cookie", "user=me"]
    command = curl_command(server, "/upload", *options)

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdin.write(head % (b"a", b"first") + first.read_bytes() + b"\r\n")
        client.stdin.write(head % (b"b", b"second") + content[:MiB])
        client.stdin.flush()
        wait_until(lambda: len(open_uploads(old, folder)) == 2, "the second file to begin")
        assert server.reload() == "finished"
        wait_until(lambda: old not in server.workers, "the old worker to go")
        output, _ = client.communicate(content[MiB:] + b"\r\n--B--\r\n", DEADLINE)

    (new,) = server.workers
    assert json.loads(output) == {"worker": new, "user": "me", "a": "first", "b": "second"}
    assert (folder / "kept-first").read_bytes() == first.read_bytes()
    assert (folder / "kept-second").read_bytes() == content
    assert server.complaints == []


@pytest.mark.parametrize("files, moves", [(2, True), (3, False)])
def test_an_upload_moves_with_two_files_for_512_descriptors(start, folder, files, moves):
    server = start(preexec_fn=limited(resource.RLIMIT_NOFILE, 512))
    (old,) = server.workers
    part = b'--B\r\nContent-Disposition: form-data; name=f; filename="%d"\r\n\r\nx\r\n'
    body = b"".join(part % number for number in range(files)) + b"--B--"
    headers = {"Content-Type": "multipart/form-data; boundary=B"}
    request, client = format_request("POST", "/upload", body, headers), server.http()
    idle = server.http()
    client.send(request[:-5])
    wait_until(lambda: len(open_uploads(old, folder)) == files, "the last file to begin")
    assert server.reload() == "finished"
    wait_until(lambda: json.loads(idle.request("GET", "/query").body)["worker"] != old, "a move")
    wait_until(lambda: not moves or old not in server.workers, "the old worker to go")
    client.send(request[-5:])
    assert (json.loads(client.response().body)["worker"] != old) == moves


def test_event_streams_span_workers_and_a_reload_and_end_with_the_server(start):
    server = start(workers=2)
    listeners, publisher, old = [server.http() for _ in range(4)], server.http(), server.workers
    for listener in listeners:
        listener.send(b"GET /news HTTP/1.1\r\nHost: h\r\n\r\n")
        assert listener.head().headers["content-type"] == "text/event-stream"
    publisher.request("POST", "/news", b"one\ntwo")
    assert server.reload() == "finished"
    wait_until(lambda: not set(old) & set(server.workers), "the old workers to go")
    publisher.request("POST", "/news", b"three")
    publisher.close()

    def events(listener):
        return (chunk for chunk in iter(listener.chunk, b"") if not re.match(b":", chunk))

    for stream in map(events, listeners):
        assert [next(stream), next(stream)] == [b"data: one\ndata: two\n\n", b"data: three\n\n"]
    server.signal(signal.SIGTERM)
    assert [list(events(listener)) for listener in listeners] == [[]] * 4


IN_THE_BROWSER = """
const [server, text] = arguments;
const call = (path, options) => fetch(server + path, { credentials: "include", ...options });
return (async () => {
    await call("/users/" + encodeURIComponent(text), { method: "PUT" });
    const form = new FormData();
    form.append('a"b', "text");
    form.append("file", new File(["\\r\\n--".repeat(1 << 20)], 'é "x".txt'));
    const upload = await (await call("/upload", { method: "POST", body: form })).json();
    const body = new URLSearchParams({ t: text });
    const fields = await (await call("/form", { method: "POST", body })).json();

    const source = new EventSource(server + "/news");
    await new Promise((resolve) => (source.onopen = resolve));
    call("/news", { method: "POST", body: text });
    const event = await new Promise((resolve) => (source.onmessage = resolve));
    source.close();
    return [upload.user, upload['a"b'], upload.file, fields.t, event.data, document.cookie];
})();
"""


@pytest.mark.thorough
def test_a_page_on_another_origin_uses_it_all(start, folder, tmp_path):
    text = " a; b+%é\n\nevent: c"
    with another_site() as friend, another_site() as stranger, chromium(tmp_path) as browser:
        url = f"http://{start('--cors', friend).address}"
        results = browser.open(friend).run(IN_THE_BROWSER, url, text)
        assert results == [text, "text", 'é "x".txt', text, text, ""]
        assert (folder / 'kept-é "x".txt').read_bytes() == b"\r\n--" * MiB

        script = "return fetch(arguments[0] + '/query').then(() => 'read', () => 'blocked')"
        assert browser.open(stranger).run(script, url) == "blocked"
