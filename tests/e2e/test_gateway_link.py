"""The link to a Redis of the user's: its URL, and what happens when Redis is slow, gone or odd."""

import signal
import socket
import time

import pytest

from support import RedisClient, wait_until
from support.gateway import BusyClient, GatewayClient, error_of, json_of, result_of, to_json
from support.processes import command_line

# Longer than any test waits, so an answer that arrives at all did not wait for the timeout.
PATIENT = ("--redis-timeout", "10m")


def wait_for_service(client):
    wait_until(lambda: client.get("/ping").status == 200, "the gateway to reach Redis")


def test_password_and_database_come_from_the_url_also_after_a_restart(start_gateway, start_redis):
    redis = start_redis("--requirepass", "p@ss/word")
    client = GatewayClient(start_gateway(f"redis://:p%40ss%2Fword@{redis.address}/3"))
    for _ in range(2):
        wait_for_service(client)
        assert client.call("INCR", "n") == 1
        with redis.client() as direct:
            direct.call("AUTH", "p@ss/word")
            direct.call("SELECT", 3)
            assert direct.call("GET", "n") == b"1"
        redis.restart()


def test_user_comes_from_the_url(start_gateway, redis):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "+@all")
    client = GatewayClient(start_gateway(f"redis://app:secret@{redis.address}"))
    assert client.call("SET", "app:k", "v") == "OK"
    assert "NOPERM" in error_of(client.get("/set/other/v"), 400)


def test_value_on_which_redis_hangs_up_harms_no_other_client(gateway, client, redis):
    redis.call("CONFIG", "SET", "proto-max-bulk-len", "2mb")
    with BusyClient(gateway):
        for size in [2**21 + 1, 2**23] * 3:
            assert result_of(client.post("/set/k", b"x" * 2**21)) == "OK"
            assert client.post("/set/k", b"x" * size).status in (400, 503)
    assert client.call("STRLEN", "k") == 2**21


def test_host_may_be_a_name(start_gateway, redis):
    assert GatewayClient(start_gateway(f"redis://localhost:{redis.port}")).call("PING") == "PONG"


def test_redis_may_be_on_a_unix_socket(start_gateway, start_redis, tmp_path_factory):
    path = tmp_path_factory.mktemp("socket") / "redis"
    start_redis("--unixsocket", path)
    GatewayClient(start_gateway(f"unix:{path}")).call("SET", "k", "v")
    with RedisClient(f"unix:{path}") as direct:
        assert direct.call("GET", "k") == b"v"


def test_wrong_password_is_named_but_never_shown(start_gateway, start_redis):
    redis = start_redis("--requirepass", "right")
    gateway = start_gateway(f"redis://:mistaken@{redis.address}", *PATIENT)
    error = error_of(GatewayClient(gateway).get("/ping"), 503)
    assert "WRONGPASS" in error
    titles = [command_line(pid) for pid in (gateway.pid, *gateway.workers)]
    assert "mistaken" not in "".join([error, gateway.log, gateway.stdout, *titles])


def test_missing_password_is_named(start_gateway, start_redis):
    client = GatewayClient(start_gateway(start_redis("--requirepass", "right").url, *PATIENT))
    assert "NOAUTH" in error_of(client.get("/ping"), 503)


def test_database_that_does_not_exist_is_named_and_no_other_is_used(start_gateway, redis):
    client = GatewayClient(start_gateway(f"{redis.url}/99", *PATIENT))
    assert "out of range" in error_of(client.get("/set/k/v"), 503)
    assert redis.call("DBSIZE") == 0


def test_user_without_command_gets_a_clear_error_until_it_is_granted(start_gateway, redis):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-command")
    client = GatewayClient(start_gateway(f"redis://app:secret@{redis.address}", *PATIENT))
    assert "+command" in error_of(client.get("/ping"), 503)
    redis.call("ACL", "SETUSER", "app", "+command")
    wait_for_service(client)


@pytest.mark.parametrize("name", ["multi", "exec"])
def test_user_without_transactions_gets_a_clear_error_and_none_runs(start_gateway, redis, name):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", f"-{name}")
    client = GatewayClient(start_gateway(f"redis://app:secret@{redis.address}", *PATIENT))
    response = client.post("/multi-exec", [["INCR", "n"], ["INCR", "n"]])
    assert f"+{name}" in error_of(response, 403)
    assert redis.call("EXISTS", "n") == 0


def test_clients_of_a_worker_share_one_link(gateway, redis):
    for number in range(30):
        assert GatewayClient(gateway).call("ECHO", number) == str(number)
    assert redis.statistic("connected_clients") == 2  # the link, and the one that asks


def test_closed_port_gets_503_at_once_and_the_gateway_recovers(start_gateway, redis):
    redis.stop()
    client = GatewayClient(start_gateway(redis.url, *PATIENT))
    error_of(client.get("/incr/n"), 503)
    error_of(client.post("/pipeline", [["INCR", "n"]]), 503)
    error_of(client.post("/multi-exec", [["INCR", "n"]]), 503)

    redis.start()
    wait_for_service(client)
    assert client.call("INCR", "n") == 1


def test_frozen_redis_gets_504_and_its_late_reply_is_discarded(start_gateway, redis):
    redis.call("MSET", "a", "value of a", "b", "value of b")
    client = GatewayClient(start_gateway(redis.url, "--redis-timeout", "1s"))
    wait_for_service(client)

    redis.freeze()
    start = time.monotonic()
    error_of(client.get("/get/a"), 504)
    assert 0.9 < time.monotonic() - start < 5, "not the timeout that was asked for"
    redis.thaw()
    assert client.call("GET", "b") == "value of b"


def test_batches_that_time_out_get_504_and_run_at_most_once(start_gateway, redis):
    gateway = start_gateway(redis.url, "--redis-timeout", "1s")
    clients = {target: GatewayClient(gateway) for target in ("/pipeline", "/multi-exec")}
    other = GatewayClient(gateway)
    wait_for_service(other)

    redis.freeze()
    for target, client in clients.items():
        client.connection.send(client.format("POST", target, to_json([["INCR", target]])))
    for client in clients.values():
        error_of(client.connection.response(), 504)
    redis.thaw()
    assert set(other.call("MGET", *clients)) <= {None, "1"}


def test_request_waits_for_a_link_that_is_connecting(start_gateway, redis):
    redis.freeze()
    gateway = start_gateway(redis.url, *PATIENT)
    client = GatewayClient(gateway)
    client.connection.send(client.format("GET", "/incr/n"))
    error_of(gateway.http().request("GET", "/ping"), 401)  # so the worker has read the first
    redis.thaw()
    assert result_of(client.connection.response()) == 1


def test_request_waits_for_such_a_link_no_longer_than_the_timeout(start_gateway, redis):
    redis.freeze()
    client = GatewayClient(start_gateway(redis.url, "--redis-timeout", "300ms"))
    response = client.get("/incr/n")
    assert response.status in (503, 504)
    error_of(response, response.status)

    redis.thaw()
    wait_for_service(client)
    assert redis.call("EXISTS", "n") == 0


def send_a_write_that_redis_holds(client, redis):
    wait_for_service(client)
    redis.call("CLIENT", "PAUSE", 600_000, "WRITE")
    client.connection.send(client.format("GET", "/incr/n"))
    wait_until(lambda: redis.statistic("blocked_clients"), "the write to reach Redis")


def test_command_on_a_lost_link_gets_503_and_is_not_sent_again(start_gateway, redis):
    client = GatewayClient(start_gateway(redis.url, *PATIENT))
    send_a_write_that_redis_holds(client, redis)
    redis.restart()
    error_of(client.connection.response(), 503)
    wait_for_service(client)
    assert client.call("EXISTS", "n") == 0


def test_reply_for_a_client_that_left_goes_to_nobody_else(start_gateway, redis):
    gateway = start_gateway(redis.url, *PATIENT)
    leaver = GatewayClient(gateway)
    send_a_write_that_redis_holds(leaver, redis)
    leaver.connection.close()

    client = GatewayClient(gateway)
    client.connection.send(client.format("GET", "/echo/mine"))
    redis.call("CLIENT", "UNPAUSE")
    assert result_of(client.connection.response()) == "mine"


def test_client_that_closes_its_sending_side_is_still_answered(client):
    client.connection.send(client.format("POST", "/pipeline", to_json([["INCR", "n"]] * 5000)))
    client.connection.socket.shutdown(socket.SHUT_WR)
    assert json_of(client.connection.response())[-1] == {"result": 5000}


def test_request_under_way_is_answered_before_the_gateway_exits(start_gateway, redis):
    gateway = start_gateway(redis.url, *PATIENT)
    client, idle = GatewayClient(gateway), GatewayClient(gateway)
    idle.call("PING")
    send_a_write_that_redis_holds(client, redis)

    gateway.signal(signal.SIGTERM)
    assert idle.connection.at_end()
    redis.call("CLIENT", "UNPAUSE")
    assert result_of(client.connection.response()) == 1
    client.connection.close()
    idle.connection.close()
    assert gateway.wait() == 0
