"""Headers that decide what a cache, a browser or Redis makes of a message."""

import gzip

import pytest

from support.admin import ADMIN, Admin
from support.gateway import GatewayClient, error_of, result_of, to_json
from support.http import HttpConnection

PAGE = "https://app.example"


def each_kind_of_answer(gateway, headers):
    """From the gateway, and then from the codec. The gateway needs --max-body 1k."""

    def ask(method, target, body=None, more=None):
        return GatewayClient(gateway).request(method, target, body, {**(more or {}), **headers})

    GatewayClient(gateway).call("SETRANGE", "large", 100_000, "x")
    responses = [
        ask("GET", "/incr/n"),
        ask("HEAD", "/get/n"),
        ask("POST", "/pipeline", to_json([["GET", "large"]] * 2)),
        ask("HEAD", "/subscribe/news"),
        ask("GET", "/nonsense"),
        ask("GET", "/ping", None, {"Authorization": "Bearer wrong"}),
        ask("DELETE", "/ping"),
        ask("POST", "/set/k", b"x" * 2000),
        ask("GET", "/get/" + "k" * 40_000),
        ask("GET", "/ping", None, {"Padding": "x" * 40_000}),
    ]
    assert [each.status for each in responses] == [200] * 4 + [400, 401, 405, 413, 414, 431]
    return responses


def test_no_answer_may_be_stored(start_gateway, redis):
    gateway = start_gateway(redis.url, "--max-body", "1k", *ADMIN)
    responses = each_kind_of_answer(gateway, {"Origin": PAGE})
    admin = Admin(gateway)
    with HttpConnection(admin.address) as connection:
        responses += [admin.get("/healthz"), connection.request("POST", "/", b"x" * 5000)]
    assert responses[-1].status == 413
    for response in responses:
        assert response.headers.get("cache-control") == "no-store", response.status
        assert not {"vary", "access-control-allow-origin"} & response.headers.keys()


@pytest.mark.parametrize("origin", [PAGE, "https://other.example", None])
def test_every_answer_under_cors_varies_and_is_readable_by_the_page(start_gateway, redis, origin):
    gateway = start_gateway(redis.url, "--max-body", "1k", "--cors", PAGE)
    headers = {"Origin": origin} if origin else {}
    options = [
        GatewayClient(gateway).request("OPTIONS", "/", None, {**headers, **more})
        for more in ({}, {"Access-Control-Request-Method": "POST"})
    ]
    for response in each_kind_of_answer(gateway, headers) + options:
        allowed = response.headers.get("access-control-allow-origin")
        assert allowed == (PAGE if origin == PAGE else None), response.status
        assert response.headers["vary"].split(", ")[0] == "Origin"
        assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("target", ["/set/k", "/", "/pipeline"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Encoding": "gzip"},
        {"Content-Encoding": "identity", "content-encoding": "gzip"},
        {"Content-Encoding": "identity, gzip", "Expect": "100-continue"},
    ],
)
def test_encoded_body_is_refused(client, redis, target, headers):
    response = client.post(target, gzip.compress(b"value"), headers)
    assert "Content-Encoding" in error_of(response, 415)
    assert response.headers["accept-encoding"] == "identity"
    assert redis.call("DBSIZE") == 0


def test_part_of_a_body_is_not_stored_as_the_whole(client, redis):
    response = client.request("PUT", "/set/k", b"lue", {"Content-Range": "bytes 2-4/5"})
    assert "Content-Range" in error_of(response, 400)
    assert redis.call("DBSIZE") == 0


def test_encoding_that_changes_nothing_is_accepted(client):
    assert result_of(client.post("/set/k", b"value", {"Content-Encoding": "Identity"})) == "OK"
    assert result_of(client.get("/get/k", {"Content-Encoding": "gzip"})) == "value"
