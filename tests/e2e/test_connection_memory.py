"""Connections' own memory counts against --memory."""

from support import format_request


def test_idle_connections_fill_half_of_the_budget_and_are_still_served(serve):
    program = "tests/e2e/programs/large_state"
    server = serve(program, "--listen", "127.0.0.1:0", "--workers", 1, "--memory", "32M")
    body = b"x" * (1 << 20)

    served = []
    for _ in range(64):  # of 256 KiB each
        served.append(server.http())
        assert served[-1].request("POST", "/", b"hi").body == b"hi"
    waiting = server.http()
    waiting.send(format_request("POST", "/", b"let me in"))
    server.wait_for_log("no connection can be served: .*memory")

    assert served[0].request("POST", "/", body).body == body
    served.pop().close()
    assert waiting.response().body == b"let me in"
    for client in [waiting, *served]:
        client.close()
