"""/subscribe and /psubscribe."""

import json
import os
import signal

import pytest

from support import wait_until
from support.gateway import EventStream, GatewayClient, error_of, result_of, subscribed

MEBIBYTE = 1024 * 1024
both_methods = pytest.mark.parametrize("method", ["GET", "POST"])


def links_on(redis, channel):
    return redis.call("PUBSUB", "NUMSUB", channel)[1]


@both_methods
def test_messages_follow_the_confirmation_in_order(gateway, client, method):
    stream = subscribed(gateway, "news/today", method)
    messages = ["plain", "", "a,b", " é ", '{"n":1}']
    for message in messages:
        assert client.call("PUBLISH", "news/today", message) == 1
    assert [stream.next() for _ in messages] == [f"message,news/today,{m}" for m in messages]


@both_methods
def test_pattern_events_name_the_pattern_and_the_channel(gateway, redis, method):
    stream = EventStream(gateway, "/psubscribe/*", method)
    assert stream.next() == "psubscribe,*,1"
    redis.call("PUBLISH", "__fyke__:own", "unseen")
    redis.call("PUBLISH", "news", "hello")
    assert stream.next() == "pmessage,*,news,hello"


def test_query_adds_channels_and_each_counts_once(gateway, redis):
    stream = EventStream(gateway, "/subscribe/a%20a?channel=b&channel=a%20a&channel=c")
    assert [stream.next() for _ in "abc"] == ["subscribe,a a,1", "subscribe,b,2", "subscribe,c,3"]
    for channel in ("a a", "c", "b"):
        redis.call("PUBLISH", channel, "x")
    assert [stream.next() for _ in "abc"] == ["message,a a,x", "message,c,x", "message,b,x"]


def test_line_breaks_forge_no_event(gateway, redis):
    browser, sdk = subscribed(gateway, "c"), subscribed(gateway, "c", "POST")
    payload = "one\n\ndata: message,c,forged\r\rid: 7\r\n"
    redis.call("PUBLISH", "c", payload)
    assert browser.next() == "message,c,one\n\ndata: message,c,forged\n\nid: 7\n"
    assert sdk.raw() == b"data: message,c," + json.dumps(payload).encode()


def test_channel_that_a_pattern_matches_forges_no_event(gateway, redis):
    browser, sdk = (EventStream(gateway, "/psubscribe/c*", method) for method in ("GET", "POST"))
    assert browser.next() == sdk.next() == "psubscribe,c*,1"
    for channel in ("c\n\ndata: message,c", "c,d"):
        redis.call("PUBLISH", channel, "x")
        assert browser.next() == f"pmessage,c*,{channel},x"
        assert sdk.next().startswith("error,c*,")


def test_message_too_long_for_the_sdk_becomes_an_error_event(gateway, redis):
    browser, sdk = subscribed(gateway, "c"), subscribed(gateway, "c", "POST")
    for payload in ("x" * MEBIBYTE, "\n" * (MEBIBYTE // 2)):
        redis.call("PUBLISH", "c", payload)
        assert browser.next() == f"message,c,{payload}"
        assert sdk.next().startswith("error,c,")
    redis.call("PUBLISH", "c", "short")
    assert sdk.next() == "message,c,short"


def test_names_that_a_stream_cannot_carry_are_refused(gateway, client):
    for target in ("/subscribe", "/subscribe/", "/subscribe/a%0Ab", "/psubscribe/a?channel=%0D"):
        error_of(client.get(target), 400)
    assert "comma" in error_of(client.post("/subscribe/a,b", b"[]"), 400)
    subscribed(gateway, "a,b")


def test_head_gets_the_headers_and_subscribes_to_nothing(client, redis):
    assert client.request("HEAD", "/subscribe/c").headers["content-type"] == "text/event-stream"
    assert client.call("PUBLISH", "c", "x") == 0


def test_stream_starts_after_the_requests_before_it(client):
    client.connection.send(client.format("GET", "/incr/n") + client.format("GET", "/subscribe/c"))
    assert result_of(client.connection.response()) == 1
    assert client.connection.head().status == 200
    assert client.connection.chunk() == b"data: subscribe,c,1\n\n"


def test_read_only_token_may_subscribe(start_gateway, redis):
    gateway = start_gateway(redis.url, "--read-only-token", "reader")
    assert EventStream(gateway, "/subscribe/c", token="reader").next() == "subscribe,c,1"


def test_refusal_and_absence_of_redis_are_errors(start_gateway, redis):
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "+@all", "resetchannels", "&open")
    gateway = start_gateway(f"redis://app:secret@{redis.address}")
    client = GatewayClient(gateway)
    assert "NOPERM" in error_of(client.get("/subscribe/open?channel=closed"), 400)
    wait_until(lambda: links_on(redis, "open") == 0, "the subscription to be dropped")
    subscribed(gateway, "open")
    redis.stop()
    error_of(client.get("/subscribe/other"), 503)


def test_subscribers_share_a_link_and_the_last_one_drops_the_channel(start_gateway, start_redis):
    redis = start_redis("--maxclients", 20)
    gateway = start_gateway(redis.url, workers=2)
    for _ in range(2):
        streams = [subscribed(gateway, "c") for _ in range(50)]
        assert redis.call("PUBLISH", "c", "x") == 2
        assert {stream.next() for stream in streams} == {"message,c,x"}
        for stream in streams:
            stream.connection.close()
        wait_until(lambda: links_on(redis, "c") == 0, "the subscription to be dropped")


def test_restart_of_redis_gives_an_error_event_and_then_messages(gateway, redis):
    stream, pattern = subscribed(gateway, "c"), EventStream(gateway, "/psubscribe/c*")
    pattern.next()
    for _ in range(2):
        redis.restart()
        assert stream.next().startswith("error,c,") and pattern.next().startswith("error,c*,")
        redis.call("PUBLISH", "c", "x")
        assert (stream.next(), pattern.next()) == ("message,c,x", "pmessage,c*,c,x")


def test_death_of_a_worker_leaves_the_other_subscribers_served(start_gateway, redis):
    gateway = start_gateway(redis.url, "--dispatch", "round-robin", workers=2)
    streams = [subscribed(gateway, "c") for _ in range(2)]
    os.kill(gateway.workers[0], signal.SIGKILL)
    wait_until(lambda: links_on(redis, "c") == 1, "the dead worker's link to close")

    newcomers = [subscribed(gateway, "c") for _ in range(2)]
    redis.call("PUBLISH", "c", "x")
    (survivor,) = (stream for stream in streams if not stream.connection.at_end())
    assert {stream.next() for stream in (survivor, *newcomers)} == {"message,c,x"}


def test_subscriber_that_never_reads_is_cut_and_the_others_get_everything(gateway, redis):
    stalled, eager = subscribed(gateway, "c"), subscribed(gateway, "c")
    with redis.client() as publisher:
        for number in range(200):
            payload = f"{number:08}" * (MEBIBYTE // 8)
            publisher.call("PUBLISH", "c", payload)
            assert eager.next() == f"message,c,{payload}"

    *messages, last = iter(stalled.raw, None)
    assert [int(message[-8:]) for message in messages] == list(range(len(messages)))
    assert len(messages) < 64
    assert last.startswith(b"data: error,c,") and b"slowly" in last
    assert stalled.connection.at_end()


@pytest.mark.plain
def test_quiet_stream_gets_a_comment(gateway):
    assert subscribed(gateway, "c").raw() == b":"


def test_stopping_ends_a_stream_with_an_error_event(gateway):
    stream = subscribed(gateway, "c")
    gateway.signal(signal.SIGTERM)
    assert stream.next().startswith("error,c,")
    assert stream.raw() is None
    stream.connection.close()
    assert gateway.wait() == 0
