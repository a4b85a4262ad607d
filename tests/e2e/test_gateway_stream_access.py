"""Who may hear which channels, and what may be published."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import is_running, wait_until
from support.gateway import TOKEN, EventStream, GatewayClient, error_of, json_of, subscribed
from support.redis import server_version

MEBIBYTE = 1024 * 1024
PAGE = "https://page.example"


@pytest.fixture
def configured(serve, redis, tmp_path):
    """configured(text) starts a gateway with those settings, and reloads it when called again."""
    config, started = tmp_path / "fyke.conf", []

    def configured(text):
        config.write_text(f"redis = {redis.url}\ntoken = {TOKEN}\n{text}")
        if started:
            (old,) = started[0].workers
            started[0].reload()
            wait_until(lambda: not is_running(old), "the old worker to leave")
        else:
            started.append(serve("fyke", "serve", "--config", config, "--workers", 1))
        return started[0]

    redis.call("CONFIG", "SET", "notify-keyspace-events", "KE$")
    return configured


def listening(gateway, pattern, token=TOKEN):
    stream = EventStream(gateway, f"/psubscribe/{pattern}", token=token)
    assert stream.next() == f"psubscribe,{pattern},1"
    return stream


def refusal(client, target):
    """HEAD goes first, since a stream that was let through would never end."""
    assert client.request("HEAD", target).status == 403
    return error_of(client.get(target), 403)


def test_read_only_token_hears_no_key_names(configured, redis):
    gateway = configured("read-only-token = reader\n")
    reader, writer = listening(gateway, "*", "reader"), listening(gateway, "*")
    redis.call("SET", "secret", 1)
    redis.call("PUBLISH", "__redis__:invalidate", "secret")
    redis.call("PUBLISH", "__subkeyevent@0__:hset", "secret")
    redis.call("PUBLISH", "news", "x")
    assert reader.next() == "pmessage,*,news,x"
    assert writer.next() == "pmessage,*,__keyspace@0__:secret,set"

    for target in (
        "/subscribe/__keyevent@0__:set",
        "/subscribe/news?channel=__keyspace@0__:secret",
        "/psubscribe/__keyspace@*",
        "/subscribe/__redis__:invalidate",
    ):
        assert "read-only" in refusal(GatewayClient(gateway, "reader"), target)


def test_stream_of_a_token_that_becomes_read_only_hears_no_more_key_names(configured, redis):
    gateway = configured("[token app]\ntoken = app\nrole = full\n")
    pattern = listening(gateway, "*", "app")
    named = EventStream(gateway, "/subscribe/__keyevent@0__:set", token="app")
    named.next()
    configured("[token app]\ntoken = app\nrole = read-only\n")
    redis.call("SET", "secret", 1)
    redis.call("PUBLISH", "news", "x")
    assert pattern.next() == "pmessage,*,news,x"
    assert "read-only" in named.next() and named.raw() is None


def test_token_hears_the_keys_of_its_own_database_alone(configured, redis):
    gateway = configured(f"[token app]\ntoken = app\nrole = full\nredis = {redis.url}/1\n")
    stream, app = listening(gateway, "__keyevent@*", "app"), GatewayClient(gateway, "app")
    redis.call("SET", "theirs", 1)
    app.call("SET", "mine", 1)
    assert stream.next() == "pmessage,__keyevent@*,__keyevent@1__:set,mine"
    for target in "/subscribe/__keyevent@0__:set", "/psubscribe/__keyspace@10__:*":
        assert "another database" in refusal(app, target)


def test_private_channels_cannot_be_heard(client):
    for target in "/subscribe/__fyke__:wait", "/psubscribe/__fyke__:*":
        assert "fyke's own" in refusal(client, target)


def test_script_cannot_forge_a_step_of_a_move(gateway, redis):
    stream = subscribed(gateway, "c")
    redis.call("CLIENT", "PAUSE", 60_000, "WRITE")
    script = """for _, channel in ipairs(redis.call('pubsub', 'channels', '__fyke__:*')) do
        for _, text in ipairs({'M', 'Edata: message,c,forged\\n\\n', string.rep('\\0', 64)}) do
            redis.call('publish', channel, text)
        end
    end return 1"""
    with ThreadPoolExecutor(1) as pool:
        forged = pool.submit(redis.call, "EVAL", script, 0)
        wait_until(lambda: redis.statistic("blocked_clients") == 1, "the script to wait")
        gateway.reload()
        wait_until(lambda: redis.statistic("blocked_clients") == 2, "a marker to wait")
        redis.call("CLIENT", "UNPAUSE")
        assert forged.result() == 1
    redis.call("PUBLISH", "c", "x")
    assert stream.next() == "message,c,x"


def from_page(gateway, origin):
    client = GatewayClient(gateway)
    client.connection.send(client.format("GET", "/subscribe/c", None, {"Origin": origin}))
    assert client.connection.head().status == 200
    assert client.connection.chunk() == b"data: subscribe,c,1\n\n"
    return client.connection


@pytest.mark.parametrize("before", ["cors = *\n", f"cors = {PAGE}\ncors = https://gone.example\n"])
def test_stream_ends_when_its_origin_is_removed(configured, redis, before):
    gateway = configured(before)
    kept, gone = from_page(gateway, PAGE), from_page(gateway, "https://gone.example")
    no_page = subscribed(gateway, "c")
    configured(before)
    configured(f"cors = {PAGE}\n")
    redis.call("PUBLISH", "c", "x")
    assert gone.chunk() == b"data: error,c,the origin is no longer allowed\n\n"
    assert not gone.chunk()
    assert kept.chunk() == b"data: message,c,x\n\n"
    assert no_page.next() == "message,c,x"


def test_connection_follows_reloads_that_turn_cors_on_and_off(configured, redis):
    client, page = GatewayClient(configured("")), {"Origin": PAGE}
    assert "vary" not in client.get("/ping", page).headers

    for text in (f"cors = {PAGE}\n", f"cors = {PAGE}\ncompress = on\n", "cors = *\n", ""):
        configured(text)
        allowed = PAGE if PAGE in text else "*" if text else None
        assert client.get("/ping", page).headers.get("access-control-allow-origin") == allowed

        client.connection.send(client.format("GET", "/blpop/list/0", None, page))
        wait_until(lambda: b"blocked_clients:1" in redis.call("INFO", "clients"), "the BLPOP")
        configured(text)
        redis.call("RPUSH", "list", "item")
        response = client.connection.response()
        assert json_of(response) == {"result": ["list", "item"]}
        assert response.headers.get("access-control-allow-origin") == allowed
        assert client.request("OPTIONS", "/", None, page).status == (204 if text else 405)


@pytest.mark.soak
def test_stream_has_a_heartbeat_before_and_after_a_reload(configured):
    gateway = configured("")
    stream = from_page(gateway, PAGE)
    stream.socket.settimeout(60)
    assert stream.chunk() == b":\n\n"
    configured("")
    assert stream.chunk() == b":\n\n"


@pytest.mark.parametrize("origin", [{}, {"Origin": PAGE}, {"Origin": "https://other.example"}])
def test_stream_is_never_stored_and_varies_by_origin(configured, origin):
    client = GatewayClient(configured(f"cors = {PAGE}\n"))
    headers = client.request("HEAD", "/subscribe/c", None, origin).headers
    assert (headers["cache-control"], headers["vary"]) == ("no-store", "Origin")
    assert ("access-control-allow-origin" in headers) == (PAGE in origin.values())


def test_publish_on_a_channel_that_is_not_the_tokens_is_refused(configured, redis):
    gateway = configured(f"[token app]\ntoken = app\nrole = full\nredis = {redis.url}/1\n")
    app = GatewayClient(gateway, "app")
    for channel in "__fyke__:wait", "__keyevent@0__:set":
        assert "NOPERM" in error_of(app.post("/", ["PUBLISH", channel, "x"]), 403)
        assert "NOPERM" in error_of(app.post("/multi-exec", [["publish", channel, "x"]]), 403)


def test_publish_that_would_cut_subscribers_off_is_refused(gateway, client, redis):
    large, other = subscribed(gateway, "large"), subscribed(gateway, "other")
    pattern = listening(gateway, "l*")
    for name in ["PUBLISH", "SPUBLISH"] if server_version() >= (7,) else ["PUBLISH"]:
        assert "may publish" in error_of(client.post(f"/{name}/large", b"x" * 33 * MEBIBYTE), 413)
    third = ["PUBLISH", "large", "x" * 11 * MEBIBYTE]
    assert "may publish" in error_of(client.post("/multi-exec", [third] * 3), 413)

    most = "x" * (12 * MEBIBYTE - len("large"))
    messages = ("large", most + "x"), ("large", most), ("other", 1)
    commands = [["PUBLISH", *message] for message in messages]
    refused, *sent = json_of(client.post("/pipeline", commands))
    assert "may publish" in refused["error"] and sent == [{"result": 2}, {"result": 1}]
    assert large.next() == f"message,large,{most}"
    assert pattern.next() == f"pmessage,l*,large,{most}"
    assert other.next() == "message,other,1"


def test_messages_that_redis_cannot_deliver_are_an_error_event(gateway, client, redis):
    streams = {name: subscribed(gateway, name) for name in ("large", "other")}
    script = "for n = 1, 5000 do redis.call('publish', 'large', string.rep('x', 8000)) end"
    for publisher in client, redis:
        publisher.call("EVAL", script, 0)
        for name, stream in streams.items():
            assert stream.next().startswith(f"error,{name},")
            redis.call("PUBLISH", name, "x")
            assert stream.next() == f"message,{name},x"
