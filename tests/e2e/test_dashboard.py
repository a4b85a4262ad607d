"""The dashboard in Chromium. The screenshots are left in build/screenshots."""

import contextlib
import itertools
import os
import re
import signal
import threading
import time

import pytest

from support import BUILD, HttpConnection, format_request, free_port, wait_until
from support.admin import ADMIN, Admin
from support.browser import chromium
from support.gateway import TOKEN, GatewayClient, subscribed

pytestmark = pytest.mark.thorough

POINTS = """
    return [...document.querySelectorAll("#throughput .line")]
        .flatMap((line) => line.getAttribute("d").split("L")).length;
"""
BACKGROUND = "return getComputedStyle(document.body).backgroundColor"
OVERFLOWING = """
    return [...document.querySelectorAll("html, section, td")]
        .filter((each) => each.scrollWidth > each.clientWidth)
        .map((each) => each.textContent);
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def open_dashboard(browser, cleanup):
    """The page is left before its server's port can pass to another test."""

    def open_dashboard(server):
        page = browser.open(Admin(server).url)
        cleanup.callback(page.call, "POST", "/url", {"url": "about:blank"})
        return page

    return open_dashboard


@contextlib.contextmanager
def load(server):
    """Clients that send bursts of changing size, and connect again if their worker dies."""

    def send_bursts():
        headers = {"Authorization": f"Bearer {TOKEN}"}
        requests = [format_request("GET", path, None, headers) for path in ["/get/hot", "/incr/n"]]
        while not done.is_set():
            with contextlib.suppress(OSError, AssertionError), HttpConnection(address) as client:
                while not done.wait(0.01):
                    burst = requests * (8 + int(time.monotonic()) % 5)
                    client.send(b"".join(burst))
                    for _ in burst:
                        client.response()

    done, address = threading.Event(), server.address
    clients = [threading.Thread(target=send_bursts) for _ in range(4)]
    for client in clients:
        client.start()
    try:
        yield
    finally:
        done.set()
        for client in clients:
            client.join()


def wait_for_texts(page, selector, texts):
    wait_until(lambda: page.texts(selector) == texts, f"{texts} in {selector}")


def shown_pids(page):
    return {int(text.split()[1]) for text in page.texts("#workers small")}


def check_each_look(page):
    backgrounds = set()
    for (device, width), scheme in itertools.product(
        [("desk", 1200), ("phone", 360)], ["light", "dark"]
    ):
        page.emulate(width, 600, scheme)
        page.emulate(width, page.run("return document.documentElement.scrollHeight"), scheme)
        page.screenshot(BUILD / f"screenshots/dashboard-{device}-{scheme}.png")
        assert page.run(OVERFLOWING) == []
        backgrounds.add(page.run(BACKGROUND))
    assert len(backgrounds) == 2


def test_it_follows_a_loaded_gateway_through_a_workers_death(start_gateway, redis, open_dashboard):
    gateway = start_gateway(redis.url, *ADMIN, "--memory", "768M", "--cache", "hot", workers=3)
    page = open_dashboard(gateway)
    with load(gateway):
        wait_until(lambda: page.run(POINTS) >= 3, "a line in the chart")
        assert shown_pids(page) == set(gateway.workers)
        os.kill(dead := gateway.workers[0], signal.SIGKILL)
        wait_until(lambda: len(shown_pids(page) - {dead}) == 3, "the new worker's row")
        assert shown_pids(page) == set(gateway.workers)

        subscribed(gateway, "news")
        upload = GatewayClient(gateway)
        upload.connection.send(upload.format("POST", "/set/big", b"x" * (9 << 20))[:-1])
        wait_until(lambda: page.texts('.tile[title="100% used"]'), "a full chunk")
        wait_until(lambda: page.run(POINTS) >= 6, "the line to go on")

        assert "Worker restarts1" in page.texts("#counters div")
        assert page.texts("#health") == ["Healthy"]
        assert page.texts("#workers .state") == ["serving"] * 3
        assert len(page.texts(".arena")) == 3
        assert re.fullmatch(r"[1-9][\d.]*k?", page.texts("#throughput b")[0])
        assert all(re.fullmatch(r"[\d.]+ (µs|ms|s)", text) for text in page.texts("#latency b"))
        check_each_look(page)
    upload.connection.close()
    wait_for_texts(page, "#throughput b", ["0"])

    asked = page.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert set(asked) == {Admin(gateway).url + "status"}
    redis.stop()
    wait_for_texts(page, "#notice", ["Requests cannot be served: Redis is unreachable."])


def test_it_says_when_the_server_is_gone_and_finds_it_again(serve, open_dashboard):
    arguments = ["examples/echo", "--workers", 1, "--admin", f"127.0.0.1:{free_port()}"]
    page = open_dashboard(server := serve(*arguments))
    wait_for_texts(page, "#latency h2", ["Loop lag"])
    server.stop()
    wait_for_texts(page, "#health", ["No answer"])
    assert "has not answered since" in page.texts("#notice:not([hidden])")[0]
    page.emulate(1200, 800)
    page.screenshot(BUILD / "screenshots/dashboard-gone.png")

    server = serve(*arguments)
    wait_for_texts(page, "#health", ["Healthy"])
    assert shown_pids(page) == set(server.workers)
    assert page.texts("#notice:not([hidden]), .gone") == []


def test_a_reason_stays_text_and_no_other_script_runs(serve, open_dashboard):
    server = serve("tests/e2e/programs/metered", *ADMIN, "--workers", 1)
    page = open_dashboard(server)
    server.connect().sendall(b"bad <b>bold</b>\n")
    wait_for_texts(page, "#notice", ["Requests cannot be served: <b>bold</b>."])
    add_script = """
        const script = document.createElement("script");
        script.textContent = "window.ran = true";
        document.body.append(script);
        return window.ran;
    """
    assert page.run(add_script) is None
