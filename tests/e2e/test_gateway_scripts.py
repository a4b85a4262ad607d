"""Scripts with the flag allow-key-locking, which Upstash's clients send and Redis rejects."""

from hashlib import sha1

import pytest

from support.gateway import GatewayClient, error_of, json_of, result_of
from support.redis import server_version

BODY = "\nreturn redis.call('INCR', KEYS[1])"
SCRIPT = "#!lua flags=allow-key-locking" + BODY

needs_flags = pytest.mark.skipif(server_version() < (7,), reason="Redis 6 has no flags for scripts")


def hash_of(script):
    return sha1(script.encode()).hexdigest()


@pytest.fixture
def two_clients(start_gateway, redis):
    """One for each of two workers."""
    gateway = start_gateway(redis.url, "--dispatch", "round-robin", workers=2)
    clients = []
    for _ in range(2):
        clients.append(GatewayClient(gateway))
        clients[-1].call("PING")
    return clients


def test_script_runs_in_every_form_of_request(client):
    command = ["EVAL", SCRIPT, 1, "n"]
    assert client.call(*command) == 1
    assert result_of(client.post("/eval?1=n", SCRIPT.encode())) == 2
    assert json_of(client.post("/pipeline", [command])) == [{"result": 3}]
    assert json_of(client.post("/multi-exec", [command])) == [{"result": 4}]


@needs_flags
@pytest.mark.parametrize("flags", ["no-writes,allow-key-locking", "allow-key-locking,no-writes"])
def test_other_flags_stay_in_force(client, flags):
    line = f"#!lua flags={flags}"
    assert client.call("EVAL", line + "\nreturn 7", 0) == 7
    assert "read-only" in error_of(client.post("/", ["EVAL", line + BODY, 1, "n"]), 400)


def test_flag_is_removed_from_the_first_line_of_a_script_alone(client):
    assert client.call("EVAL", SCRIPT.replace(BODY, f"\nreturn [==[{SCRIPT}]==]"), 0) == SCRIPT
    assert client.call("EVAL", "return ARGV[1]", 0, SCRIPT) == SCRIPT
    assert client.call("ECHO", SCRIPT) == SCRIPT


def test_error_has_the_line_number_of_the_original(client):
    script = "#!lua flags=allow-key-locking\n\nerror('here')"
    assert "user_script:3:" in error_of(client.post("/", ["EVAL", script, 0]), 400)


@pytest.mark.parametrize("script", [SCRIPT, "#!lua" + BODY, BODY], ids=["flag", "shebang", "plain"])
def test_script_loaded_on_one_worker_is_known_to_another_by_its_hash(two_clients, script):
    first, second = two_clients
    assert second.call("SCRIPT", "EXISTS", hash_of(script)) == [0]
    assert first.call("SCRIPT", "LOAD", script) == hash_of(script)
    assert second.call("SCRIPT", "EXISTS", "0" * 40, hash_of(script)) == [0, 1]
    assert second.call("EVALSHA", hash_of(script), 1, "n") == 1
    assert first.call("EVALSHA", hash_of(script).upper(), 1, "n") == 2


def test_script_evaluated_on_one_worker_is_known_to_another_by_its_hash(two_clients):
    first, second = two_clients
    assert first.call("EVAL", SCRIPT, 1, "n") == 1
    assert second.call("EVALSHA", hash_of(SCRIPT), 1, "n") == 2


@pytest.mark.parametrize("target", ["/pipeline", "/multi-exec"])
def test_script_can_be_loaded_and_run_in_one_batch(client, target):
    commands = [["SCRIPT", "LOAD", SCRIPT], ["EVALSHA", hash_of(SCRIPT), 1, "n"]]
    assert json_of(client.post(target, commands)) == [{"result": hash_of(SCRIPT)}, {"result": 1}]


@needs_flags
def test_read_only_variants_know_the_flag_too(client):
    script = "#!lua flags=no-writes,allow-key-locking\nreturn 7"
    assert client.call("EVAL_RO", script, 0) == 7
    assert client.call("EVALSHA_RO", hash_of(script), 0) == 7


def test_raw_reply_to_a_load_has_the_hash_of_the_original(client):
    response = client.post("/", ["SCRIPT", "LOAD", SCRIPT], {"Upstash-Response-Format": "resp2"})
    assert response.body == b"$40\r\n%s\r\n" % hash_of(SCRIPT).encode()


def test_script_that_redis_forgot_is_noscript(client, redis):
    client.call("SCRIPT", "LOAD", SCRIPT)
    redis.call("SCRIPT", "FLUSH")
    assert client.call("SCRIPT", "EXISTS", hash_of(SCRIPT)) == [0]
    assert "NOSCRIPT" in error_of(client.post("/", ["EVALSHA", hash_of(SCRIPT), 1, "n"]), 400)


def test_script_that_does_not_compile_is_not_loaded(client):
    broken = SCRIPT + " ("
    assert "compiling" in error_of(client.post("/", ["SCRIPT", "LOAD", broken]), 400)
    assert client.call("SCRIPT", "EXISTS", hash_of(broken)) == [0]
