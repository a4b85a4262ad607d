"""Which commands each token gets, whatever the server's version and its modules say of them."""

import pytest

from support.gateway import GatewayClient, error_of, json_of, result_of
from support.redis import server_version
from support.unruly_redis import UnrulyRedis

READER = "the-read-only-token"

MODULE_READS = ["JSON.GET", "FT.SEARCH", "TS.RANGE", "BF.EXISTS", "TOPK.LIST"]
MODULE_WRITES = ["FT.ALIASDEL", "FT.DICTADD", "NEW.THING"]


def to_resp(value):
    if isinstance(value, list):
        return b"*%d\r\n" % len(value) + b"".join(map(to_resp, value))
    if isinstance(value, int):
        return b":%d\r\n" % value
    data = value if isinstance(value, bytes) else value.encode()
    return b"$%d\r\n%s\r\n" % (len(data), data)


@pytest.fixture
def with_modules(start_gateway, redis, cleanup):
    """A full and a read-only client of a Redis whose extra commands all claim to only read."""
    proxy = UnrulyRedis(redis)
    cleanup.callback(proxy.close)
    proxy.repeats_lies = True
    categories = {name: [] for name in [*MODULE_READS, *MODULE_WRITES, "CLUSTERSCAN"]}
    categories |= {"FT.CONFIG": ["@admin"], "NEW.TUNE": ["@admin"]}
    extra = [[name, -1, ["readonly"], 0, 0, 0, each] for name, each in categories.items()]
    own = redis.call("COMMAND", "INFO", "ping", "get")
    proxy.misanswer("COMMAND", to_resp(own + extra))
    for name in categories:
        proxy.misanswer(name, b"+OK\r\n")

    def with_modules(*options):
        gateway = start_gateway(proxy.url, "--read-only-token", READER, *options)
        return GatewayClient(gateway), GatewayClient(gateway, READER)

    return with_modules


@pytest.fixture
def reader(start_gateway, redis):
    return GatewayClient(start_gateway(redis.url, "--read-only-token", READER), READER)


def test_reader_gets_only_commands_that_are_known_to_be_harmless(with_modules):
    full, reader = with_modules()
    for name in MODULE_READS:
        assert reader.call(name, "k") == "OK"
    for name in MODULE_WRITES:
        assert "--allow" in error_of(reader.post("/", [name, "k"]), 403)
        assert full.call(name, "k") == "OK"
    assert "read-only" in error_of(reader.post("/", ["CLUSTERSCAN", 0]), 403)


def test_category_admin_is_administrative_for_every_token(with_modules):
    for client in with_modules():
        for name in ("FT.CONFIG", "NEW.TUNE"):
            error_of(client.post("/", [name, "SET", "a", "b"]), 403)


def test_allow_gives_a_reader_an_unknown_read_and_nothing_more(with_modules):
    allowed = ["new.thing", "FT.CONFIG GET", "clusterscan"]
    full, reader = with_modules(*(f"--allow={name}" for name in allowed))
    assert reader.call("NEW.THING") == full.call("FT.CONFIG", "GET", "a") == "OK"
    error_of(full.post("/", ["FT.CONFIG", "SET", "a", "b"]), 403)
    for command in (["FT.CONFIG", "GET", "a"], ["CLUSTERSCAN", 0], ["FT.DICTADD", "a", "b"]):
        error_of(reader.post("/", command), 403)


def test_reader_gets_every_read_of_the_server_that_names_its_keys(reader, redis):
    refused = set()
    for command in redis.call("COMMAND"):
        for name, _, flags, *_ in (command[9:] and command[9]) or [command]:
            words = name.decode().lower().split("|")
            if "readonly" in flags and reader.post("/", words).status == 403:
                refused.add(words[0])
    listers = {"keys", "scan", "randomkey", "clusterscan"}
    assert refused - listers <= {"eval_ro", "evalsha_ro", "fcall_ro", "memory"}
    assert refused & listers == {name for name in listers if redis.call("COMMAND", "INFO", name)[0]}


def test_reader_gets_memory_usage_alone_of_its_family(reader, redis):
    redis.call("SET", "k", "v")
    assert reader.call("MEMORY", "USAGE", "k") > 0
    for subcommand in ("PURGE", "STATS", "DOCTOR"):
        error_of(reader.post("/", ["MEMORY", subcommand]), 403)


@pytest.mark.skipif(server_version() < (7,), reason="Redis 6 has no SORT_RO")
def test_reader_sorts_but_follows_no_pattern(reader, redis):
    redis.call("RPUSH", "l*", 2, 1)
    assert reader.call("SORT_RO", "l*", "GET", "#") == ["1", "2"]
    for option in ("BY", "GET"):
        assert "name each key" in error_of(reader.post("/", ["SORT_RO", "l*", option, "s:*"]), 403)


def test_reports_need_no_allow(client):
    assert client.call("ROLE")[0] == "master"
    assert result_of(client.get("/lastsave")) > 0


def test_allow_takes_a_subcommand_that_the_server_does_not_list(start_gateway, start_redis):
    options = ["--enable-debug-command", "yes"] if server_version() >= (7,) else []
    allowed = ["--allow", "DEBUG SLEEP", "--allow", "CONFIG GET"]
    client = GatewayClient(start_gateway(start_redis(*options).url, *allowed))
    assert client.call("DEBUG", "SLEEP", 0) == "OK"
    assert client.call("CONFIG", "GET", "maxmemory") == ["maxmemory", "0"]
    for command in (["DEBUG", "JMAP"], ["CONFIG", "SET", "maxmemory", 1], ["CONFIG"]):
        error_of(client.post("/", command), 403)


@pytest.mark.parametrize("source", ["flag", "variable", "file"])
def test_misspelt_allow_is_named_with_the_nearest_command(launch, tmp_path, source):
    (tmp_path / "fyke.conf").write_text("allow = CONFG GET\n" if source == "file" else "")
    flags = ["--allow", "CONFG GET"] if source == "flag" else []
    variables = {"FYKE_ALLOW": "SAVE,CONFG GET"} if source == "variable" else {}
    run = launch("fyke", "check", "--config", tmp_path / "fyke.conf", *flags, env=variables)
    assert run.wait() == 2
    assert "'CONFG GET'" in run.log and "nearest is 'CONFIG GET'" in run.log


@pytest.mark.parametrize(
    "value, hint",
    [
        ("config gte", "'CONFIG GET'"),
        ("debgu sleep", "'DEBUG'"),
        ("CONFIG_GET", "'CONFIG GET'"),
        ("CONFIG GET maxmemory", "at most a subcommand"),
        ("CONFIG,SAVE", "one command"),
        ("*", "one command"),
    ],
)
def test_allow_that_can_never_match_is_refused(launch, value, hint):
    run = launch("fyke", "check", "--allow", value)
    assert run.wait() == 2
    assert hint in run.log


def test_no_real_command_is_taken_for_a_misspelling(start_gateway, redis, client):
    entries = [each for top in redis.call("COMMAND") for each in [top, *(top[9:] or [[]])[0]]]
    names = [entry[0].decode() for entry in entries]
    refusals = json_of(client.post("/pipeline", [[*name.split("|"), *"?" * 3] for name in names]))
    unfit = ("link that all clients share", "unknown command")
    names = [name for name, each in zip(names, refusals) if not any(u in str(each) for u in unfit)]
    assert len(names) > 150
    gateway = start_gateway(redis.url, *(f"--allow={name}" for name in names))
    assert GatewayClient(gateway).call("PING") == "PONG"
    assert "--allow" not in gateway.log


def test_allow_of_a_command_that_the_server_lacks_is_logged(start_gateway, redis):
    gateway = start_gateway(redis.url, "--allow", "NO.SUCH")
    gateway.wait_for_log("--allow names 'NO.SUCH'")
