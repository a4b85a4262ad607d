"""The manual's recipe for a shared value, and withdrawing another worker's export."""

import re

from support import ROOT, wait_until
from support.sharing import SHARING, on_each_worker


def test_any_worker_can_withdraw_an_export(serve):
    owner, other = on_each_worker(serve(SHARING, "--workers", 2).connect, 2).values()
    name = owner.ask("export value")
    assert other.ask(f"withdraw {name}") == "ok"
    wait_until(lambda: other.ask(f"pin {name}") == "miss", "the export to be withdrawn")
    assert owner.ask(f"pin {name}") == "miss"


def test_the_recipe_gives_the_value_in_every_worker_and_after_a_reload(serve, tmp_path):
    file = tmp_path / "page"
    server = serve("examples/page", "--workers", 2, "--file", file)
    clients = [server.http() for _ in range(4)]
    for version, writer in enumerate(clients):
        text = f"version {version}".encode()
        file.write_bytes(text)
        assert writer.request("POST", "/").body == text
        file.unlink()  # so that only the export can have it
        assert [client.request("GET", "/").body for client in clients] == [text] * 4

    file.write_bytes(text)
    old = set(server.workers)
    assert server.reload() == "finished"
    wait_until(lambda: not old & set(server.workers), "the old workers to exit")
    assert [client.request("GET", "/").body for client in clients] == [text] * 4


def test_the_recipe_is_the_examples_code():
    section = (ROOT / "docs/sharing.md").read_text().split("## Exports and pins")[1]
    recipe = re.findall(r"^/\* Any worker.*?(?=```)", section, re.S | re.M)[0]
    assert recipe in (ROOT / "docs/examples/page.c").read_text()
