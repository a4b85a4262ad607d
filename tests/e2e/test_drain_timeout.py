"""Which --drain-timeout a retired worker goes by."""

import time

from support.scripted import SCRIPTED, ask


def test_a_reload_that_raises_the_timeout_gives_old_workers_the_new_one(serve, tmp_path):
    config = tmp_path / "a.ini"
    config.write_text("drain-timeout = 50ms")
    server = serve(SCRIPTED, "--workers", 1, "--config", config)
    stream = server.connect()
    old = ask(stream, "hold")
    config.write_text("drain-timeout = 60s")
    assert server.reload() == "finished"
    time.sleep(0.5)  # well past the old timeout
    assert ask(stream) == old
    stream.close()
