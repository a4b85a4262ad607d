"""Headless Chromium, driven through the WebDriver protocol of chromedriver."""

import base64
import contextlib
import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .http import HttpConnection
from .waiting import DEADLINE, wait_until

ENTER = "\ue007"

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium does not start as root with it
]


def _call(address: str, method: str, path: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with HttpConnection(address) as connection:
        connection.socket.settimeout(3 * DEADLINE)
        response = connection.request(method, path, data)
    assert response.status == 200, response.json()["value"]["message"]
    return response.json()["value"]


class Browser:
    """One Chromium, which reaches nothing but 127.0.0.1 and accepts any certificate."""

    def __init__(self, driver: str, profile: Path) -> None:
        flags = [*FLAGS, f"--user-data-dir={profile}"]
        options = {"binary": shutil.which("chromium"), "args": flags}
        wanted = {"goog:chromeOptions": options, "acceptInsecureCerts": True}
        session = _call(driver, "POST", "/session", {"capabilities": {"alwaysMatch": wanted}})
        self._driver = driver
        self._session = f"/session/{session['sessionId']}"

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """A WebDriver command of this session."""
        return _call(self._driver, method, self._session + path, body)

    def open(self, url: str) -> "Page":
        """Loads the address in a new window."""
        page = Page(self, self.call("POST", "/window/new", {"type": "window"})["handle"])
        page.call("POST", "/url", {"url": url})
        return page


class Page:
    def __init__(self, browser: Browser, handle: str) -> None:
        self._browser = browser
        self._handle = handle

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """A WebDriver command for this window."""
        self._browser.call("POST", "/window", {"handle": self._handle})
        return self._browser.call(method, path, body)

    def run(self, script: str, *arguments: Any) -> Any:
        """Runs the body of a function, and waits for the promise that it may return."""
        return self.call("POST", "/execute/sync", {"script": script, "args": arguments})

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return list(self.run(script, selector))

    def type(self, selector: str, keys: str) -> None:
        found = self.call("POST", "/element", {"using": "css selector", "value": selector})
        [element] = found.values()
        self.call("POST", f"/element/{element}/value", {"text": keys})

    def emulate(self, width: int, height: int, scheme: str = "light") -> None:
        """Sets the size of the screen, and the user's color scheme."""
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        for name, params in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)]:
            self.call("POST", "/goog/cdp/execute", {"cmd": f"Emulation.{name}", "params": params})

    def screenshot(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(self.call("GET", "/screenshot")))


@contextlib.contextmanager
def chromium(folder: Path) -> Iterator[Browser]:
    """A browser for the length of a with block. Its profile and log go in `folder`."""
    log = folder / "chromedriver.log"
    with log.open("wb") as output:
        driver = subprocess.Popen(
            ["chromedriver", "--port=0"], stdout=output, stderr=output, start_new_session=True
        )
    try:
        started = wait_until(
            lambda: re.search(r"successfully on port (\d+)\.", log.read_text()), "chromedriver"
        )
        browser = Browser(f"127.0.0.1:{started[1]}", folder / "profile")
        try:
            yield browser
        finally:
            browser.call("DELETE", "")
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()


class _BlankPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another site</title>")


@contextlib.contextmanager
def another_site() -> Iterator[str]:
    """The origin of a blank page, for scripts that call a server from elsewhere."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _BlankPage) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
