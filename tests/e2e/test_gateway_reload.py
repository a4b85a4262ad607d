"""Event streams and blocking commands, which move with their clients on a reload."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import is_running, wait_until
from support.gateway import EventStream, GatewayClient, json_of, result_of, subscribed, to_json


def reload(gateway):
    old = gateway.workers
    gateway.reload()
    wait_until(lambda: not any(map(is_running, old)), "the old workers to leave")


@contextmanager
def counting(redis, *command):
    """Sends the command with 1, 2, 3 and so on, and then with "end"."""
    stop = threading.Event()

    def count():
        with redis.client() as client:
            number = 0
            while not stop.wait(0.0005):
                number += 1
                client.call(*command, number)
            client.call(*command, "end")

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(count)
        try:
            yield
        finally:
            stop.set()
        outcome.result()


def assert_counted(values):
    assert values and values == [str(number) for number in range(1, len(values) + 1)]


def wait_for_blocked(redis, count=1):
    wait_until(lambda: redis.statistic("blocked_clients") == count, "the commands to block")


def test_streams_lose_and_repeat_nothing(start_gateway, redis):
    gateway = start_gateway(redis.url, workers=2)
    streams = {subscribed(gateway, "c", method): "message,c," for method in ["GET", "POST"] * 4}
    pattern = EventStream(gateway, "/psubscribe/*")
    pattern.next()
    streams[pattern] = "pmessage,*,c,"

    with counting(redis, "PUBLISH", "c"):
        for _ in range(5):
            reload(gateway)
    for stream, prefix in streams.items():
        assert_counted([event.removeprefix(prefix) for event in iter(stream.next, f"{prefix}end")])
    wait_until(lambda: redis.call("PUBSUB", "CHANNELS") == [b"c"], "fyke's own channels to go")


def test_successor_subscribes_for_the_stream_before_it_does_for_the_marker(gateway, redis):
    stream = EventStream(gateway, "/psubscribe/*")
    stream.next()
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 0)
    reload(gateway)
    names = [entry[3][0] for entry in reversed(redis.call("SLOWLOG", "GET", -1))]
    subscribing = [name for name in names if name in (b"SUBSCRIBE", b"PSUBSCRIBE")]
    # The first is the old worker's. The last two are for the marker and for the reply to it.
    assert subscribing == [b"SUBSCRIBE", b"PSUBSCRIBE", b"SUBSCRIBE", b"SUBSCRIBE"]


def test_stream_whose_marker_is_forbidden_moves_with_an_error_event(start_gateway, redis):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "+@all", "resetchannels", "&c")
    gateway = start_gateway(f"redis://app:secret@{redis.address}")
    stream = subscribed(gateway, "c")
    reload(gateway)
    assert stream.next().startswith("error,c,")
    redis.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def test_consumer_of_a_queue_gets_every_job_once(gateway, client, redis):
    def pop():
        return client.call("BLPOP", "jobs", 0)[1]

    with ThreadPoolExecutor(1) as pool, counting(redis, "RPUSH", "jobs"):
        jobs = pool.submit(lambda: list(iter(pop, "end")))
        for _ in range(5):
            reload(gateway)
    assert_counted(jobs.result())


def test_commands_that_block_already_are_not_turned_away_by_their_new_worker(start_gateway, redis):
    gateway = start_gateway(redis.url, "--max-blocking", 1, workers=2)
    waiters = [GatewayClient(gateway) for _ in range(2)]
    for waiter in waiters:
        waiter.connection.send(waiter.format("GET", "/blpop/list/0"))
    wait_for_blocked(redis, 2)
    gateway.signal(signal.SIGTTOU)
    gateway.wait_for_workers(1)
    redis.call("RPUSH", "list", "a", "a")
    assert [result_of(each.connection.response()) for each in waiters] == [["list", "a"]] * 2


def test_pipeline_goes_on_from_the_command_that_blocks(gateway, client, redis):
    large = "x" * 100_000  # so that the response has begun
    commands = [["ECHO", large], ["INCR", "n"], ["BLPOP", "list", 0], ["INCR", "n"]]
    requests = client.format("POST", "/pipeline", to_json(commands)), client.format("GET", "/get/n")
    client.connection.send(b"".join(requests))
    for _ in range(2):
        wait_for_blocked(redis)
        reload(gateway)
    redis.call("RPUSH", "list", "a")
    outcomes = json_of(client.connection.response())
    assert [outcome["result"] for outcome in outcomes] == [large, 1, ["list", "a"], 2]
    assert result_of(client.connection.response()) == "2"


def test_command_is_sent_again_with_what_is_left_of_its_timeout(gateway, client, redis):
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 0)
    start = time.monotonic()
    client.connection.send(client.format("GET", "/blpop/list/600"))
    wait_for_blocked(redis)
    reload(gateway)
    wait_for_blocked(redis)
    redis.call("RPUSH", "list", "a")
    assert result_of(client.connection.response()) == ["list", "a"]

    newest = next(entry[3] for entry in redis.call("SLOWLOG", "GET", -1) if b"blpop" in entry[3])
    assert 600 - (time.monotonic() - start) - 0.01 < float(newest[-1]) < 600


def test_xread_from_now_is_sent_again_from_the_same_entry(gateway, client, redis):
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 0)
    redis.call("XADD", "stream", "1-1", "field", "old")
    client.connection.send(client.format("GET", "/xread/BLOCK/0/STREAMS/stream/absent/$/$"))
    wait_for_blocked(redis)
    reload(gateway)
    wait_for_blocked(redis)
    redis.call("XADD", "stream", "2-2", "field", "new")
    assert result_of(client.connection.response()) == [["stream", [["2-2", ["field", "new"]]]]]

    sent = [entry[3] for entry in redis.call("SLOWLOG", "GET", -1) if b"xread" in entry[3]]
    assert {tuple(command[-2:]) for command in sent} == {(b"1-1", b"0-0")}


def test_tokens_rotate_and_a_stream_ends_with_its_token(serve, redis, tmp_path):
    config = tmp_path / "fyke.conf"
    config.write_text(f"redis = {redis.url}\ntoken = kept\nread-only-token = old\n")
    gateway = serve("fyke", "serve", "--config", config, "--workers", 1)
    stream = EventStream(gateway, "/subscribe/c", token="old")
    stream.next()
    waiter = GatewayClient(gateway, "old")
    waiter.connection.send(waiter.format("GET", "/xread/BLOCK/0/STREAMS/stream/$"))
    wait_for_blocked(redis)

    config.write_text(f"redis = {redis.url}\ntoken = kept\nread-only-token = new\n")
    reload(gateway)
    assert stream.next() == "error,c,the token is no longer valid"
    assert stream.raw() is None
    assert waiter.connection.response().status == 401
    clients = [GatewayClient(gateway, token) for token in ("old", "new", "kept")]
    assert [client.get("/ping").status for client in clients] == [401, 200, 200]
