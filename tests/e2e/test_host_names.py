"""Host names that have several addresses."""

from support import connect, free_port, wait_until
from support.faults import preloading
from support.reloadable import RELOADABLE, ask

NOT_OF_THIS_MACHINE = "192.0.2.1"


def test_a_server_listens_on_each_address_that_the_machine_has(serve):
    port = free_port()
    name = f"{NOT_OF_THIS_MACHINE}+127.0.0.2+127.0.0.1+127.0.0.2"
    server = serve(RELOADABLE, "--workers", 1, listen=f"{name}:{port}", env=preloading("hosts"))
    wait_until(lambda: len(server.addresses) == 2)
    assert server.reload() == "finished"
    assert server.addresses == [f"127.0.0.2:{port}", f"127.0.0.1:{port}"]
    for address in server.addresses:
        with connect(address) as stream:
            assert ask(stream).listener == "main"


def test_a_name_with_no_such_address_fails_the_start(launch):
    name = f"{NOT_OF_THIS_MACHINE}+{NOT_OF_THIS_MACHINE}"
    server = launch(RELOADABLE, "--listen", f"{name}:{free_port()}", env=preloading("hosts"))
    assert server.wait() == 1
    assert "Cannot assign requested address" in server.log


def test_a_client_goes_on_to_the_next_address(serve, launch):
    server = serve("examples/rpc-server", "--workers", 1)
    address = f"127.0.0.2+127.0.0.3+{server.address}"
    client = launch("examples/rpc-client", address, "echo a", env=preloading("hosts"))
    assert (client.wait(), client.stdout) == (0, "a\n")
