"""Who may do what: the read-only token, --allow and --cors."""

import pytest

from support.gateway import TOKEN, GatewayClient, error_of, json_of, result_of
from support.redis import is_supported

READER = "the-read-only-token"
PAGE = "https://app.example"
PREFLIGHT = {"Access-Control-Request-Method": "POST"}


@pytest.fixture
def reader(start_gateway, redis):
    redis.call("SET", "k", "v")
    gateway = start_gateway(redis.url, "--read-only-token", READER, "--allow", "config")
    return GatewayClient(gateway, READER)


def test_reader_reads(reader):
    assert reader.call("GET", "k") == "v"
    assert reader.call("PING") == "PONG"
    assert reader.call("OBJECT", "ENCODING", "k") == "embstr"
    assert json_of(reader.post("/multi-exec", [["TTL", "k"]])) == [{"result": -1}]


def test_reader_cannot_write_list_keys_or_run_scripts_in_any_form(reader, redis):
    lines = ["SET k w", "DEL k", "GETDEL k", "GETEX k EX 1", "FLUSHALL", "PUBLISH c m", "KEYS *"]
    lines += ["SCAN 0", "RANDOMKEY", "EVAL return 0", "EVAL_RO return 0", "SCRIPT FLUSH"]
    lines += ["SORT k STORE l", "BLPOP l 1", "CONFIG GET port"]
    for command in map(str.split, filter(is_supported, lines)):
        assert "read-only" in error_of(reader.post("/", command), 403)
        error_of(reader.post("/multi-exec", [command]), 403)
        refusal, value = json_of(reader.post("/pipeline", [command, ["GET", "k"]]))
        assert (list(refusal), value) == (["error"], {"result": "v"})
    assert redis.call("TTL", "k") == -1


def test_tokens_must_differ(launch):
    run = launch("fyke", "serve", "--token", TOKEN, "--read-only-token", TOKEN)
    assert run.wait() == 2
    assert "--read-only-token" in run.log


def test_allow_lifts_one_refusal(start_gateway, redis):
    client = GatewayClient(start_gateway(redis.url, "--allow", "Config Get", "--allow", "slowlog"))
    assert client.call("CONFIG", "GET", "port") == ["port", str(redis.port)]
    assert client.call("SLOWLOG", "RESET") == "OK"
    assert "--allow" in error_of(client.post("/", ["CONFIG", "SET", "maxmemory", 1]), 403)
    error_of(client.get("/save"), 403)


def test_page_from_an_allowed_origin_may_ask_and_read(start_gateway, redis):
    gateway = start_gateway(redis.url, "--cors", "https://other.example", "--cors", PAGE)
    asked = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization,upstash-encoding"}
    preflight = gateway.http().request("OPTIONS", "/pipeline", None, {**PREFLIGHT, **asked})
    assert preflight.status == 204
    assert preflight.headers["access-control-allow-origin"] == PAGE
    assert preflight.headers["access-control-allow-headers"] == "authorization,upstash-encoding"
    assert "POST" in preflight.headers["access-control-allow-methods"]

    for token, status in [(TOKEN, 200), ("wrong", 401)]:
        response = GatewayClient(gateway, token).get("/ping", {"Origin": PAGE})
        assert (response.status, response.headers["access-control-allow-origin"]) == (status, PAGE)
        assert response.headers["vary"] == "Origin"


def test_page_from_another_origin_gets_no_leave(start_gateway, redis):
    client = GatewayClient(start_gateway(redis.url, "--cors", PAGE))
    for origin in (PAGE + ".evil.example", "null", "http://app.example"):
        preflight = client.request("OPTIONS", "/", None, {**PREFLIGHT, "Origin": origin})
        response = client.get("/ping", {"Origin": origin})
        assert "--cors" in error_of(preflight, 403)
        assert result_of(response) == "PONG"
        assert "access-control-allow-origin" not in {**preflight.headers, **response.headers}


def test_options_that_is_no_preflight_gets_the_methods(start_gateway, redis):
    client = start_gateway(redis.url, "--cors", PAGE).http()
    response = client.request("OPTIONS", "/set/k/v", None, {"Origin": PAGE})
    assert (response.status, response.headers["allow"]) == (204, "GET, HEAD, POST, PUT, OPTIONS")
    assert response.headers["access-control-allow-origin"] == PAGE
    assert redis.call("EXISTS", "k") == 0


def test_star_admits_any_origin(start_gateway, redis):
    response = GatewayClient(start_gateway(redis.url, "--cors", "*")).get("/ping", {"Origin": PAGE})
    assert response.headers["access-control-allow-origin"] == "*"


def test_each_token_of_the_file_has_its_role_and_its_redis(serve, redis, start_redis, tmp_path):
    other = start_redis()
    redis.call("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "+@all")
    (tmp_path / "fyke.conf").write_text(
        f"redis = {redis.url}\ntoken = main\n"
        "[token reports]\ntoken = reports\nrole = read-only\n"
        f"[token app]\ntoken = app\nrole = full\nredis = redis://app:secret@{redis.address}\n"
        f"[token staging]\ntoken = staging\nrole = full\nredis = {other.url}\n"
    )
    gateway = serve("fyke", "serve", "--config", tmp_path / "fyke.conf")
    names = "main", "reports", "app", "staging"
    main, reports, app, staging = (GatewayClient(gateway, name) for name in names)

    main.call("SET", "k", "main")
    staging.call("SET", "k", "staging")
    assert (reports.call("GET", "k"), other.call("GET", "k")) == ("main", b"staging")
    error_of(reports.get("/set/k/v"), 403)
    assert app.call("SET", "app:k", "v") == "OK"
    assert "NOPERM" in error_of(app.get("/get/k"), 400)


@pytest.mark.parametrize(
    "lines, objection",
    [
        ("role = full", "needs a token"),
        ("token = hidden", "needs a role"),
        ("token = hidden\nrole = admin", "read-only"),
        ("token = hidden\nrole = full\nredis = http://hidden", "redis"),
        ("token = hidden\nrole = full\n[token b]\ntoken = hidden\nrole = read-only", "[token b]"),
    ],
)
def test_bad_token_section_is_named_without_its_secrets(launch, tmp_path, lines, objection):
    (tmp_path / "fyke.conf").write_text(f"[token a]\n{lines}\n")
    run = launch("fyke", "check", "--config", tmp_path / "fyke.conf")
    assert run.wait() == 2
    assert objection in run.log and "hidden" not in run.log
