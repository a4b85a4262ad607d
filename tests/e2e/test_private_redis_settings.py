"""The private Redis's memory limit, and the [redis] section."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import children, wait_until
from support.accounts import IS_ROOT
from support.commands import Commands
from support.gateway import GatewayClient, error_of
from support.private_redis import call, call_directly, contents, redis_of, serve_folder

SECRET = "hunter2hunter2"
FILL = "for i = 1, 80 do redis.call('SET', 'key' .. i, string.rep('x', 100000)) end"

# The least that Redis takes for a module.
MODULE = """
int RedisModule_OnLoad(void **context)
{
    void (*set_attributes)(void *, const char *, int, int);
    ((int (*)(const char *, void *))*context)("RedisModule_SetModuleAttribs", &set_attributes);
    set_attributes(context, "tiny", 1, 1);
    return 0;
}
"""


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def configure(tmp_path):
    def configure(*lines):
        (tmp_path / "fyke.conf").write_text("\n".join(["[redis]", *lines]))
        return tmp_path / "fyke.conf"

    return configure


@pytest.fixture
def start(serve, data, configure):
    def start(*lines, **options):
        return serve_folder(serve, data, "--config", configure(*lines), **options)

    return start


@pytest.fixture
def setting(data):
    return lambda name: call_directly(data, "CONFIG", "GET", name)[1].decode()


def restart_redis(server):
    os.kill(redis_of(server), signal.SIGKILL)
    server.wait_for_log("is available again")


def test_defaults_limit_memory_and_evict_nothing(start, setting):
    start()
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 0 < int(setting("maxmemory")) <= ram * 3 // 8
    assert (setting("maxmemory-policy"), setting("appendfsync")) == ("noeviction", "always")


def test_data_over_the_limit_loads_whole_and_only_writes_are_refused(start):
    server = start()
    call(server, "EVAL", FILL, 0)
    server.stop()

    server = start("maxmemory = 5mb")
    assert call(server, "DBSIZE") == 80
    assert error_of(GatewayClient(server).get("/set/k/v"), 400).startswith("OOM")
    assert call(server, "DEL", *(f"key{i}" for i in range(1, 71))) == 70
    assert call(server, "SET", "k", "v") == "OK"


def test_reload_applies_and_withdraws_settings_and_they_outlast_redis(start, configure, setting):
    server = start("maxmemory = 5mb", "databases = 3", "notify-keyspace-events =")
    redis = redis_of(server)
    call(server, "EVAL", FILL, 0)

    configure("databases = 3", "maxmemory-policy = allkeys-lru", "maxmemory = 100mb", "hz = 20")
    assert server.reload() == "finished"
    wait_until(lambda: setting("maxmemory-policy") == "allkeys-lru", "the new settings")
    assert redis_of(server) == redis and call(server, "DBSIZE") == 80
    restart_redis(server)
    assert [setting(name) for name in ("maxmemory", "hz", "databases")] == ["104857600", "20", "3"]

    configure("databases = 3", "maxmemory = 5mb")
    assert server.reload() == "finished"
    wait_until(lambda: setting("hz") == "10", "the default")
    assert setting("maxmemory-policy") == "noeviction" and call(server, "DBSIZE") == 80


def test_reload_that_needs_a_restart_or_is_wrong_changes_nothing(start, configure, setting):
    server = start("databases = 3")
    for lines, cause in [
        (["databases = 4"], "a change of [redis] databases takes a restart"),
        ([], "a change of [redis] databases takes a restart"),
        (["databases = 3", "io-threads-do-nothing = 2"], "fyke.conf:4: [redis] io-threads-do"),
    ]:
        configure("hz = 20", *lines)
        assert cause in server.reload()
    assert (setting("hz"), setting("databases")) == ("10", "3")


def test_module_is_loaded_at_each_start_of_redis(start, configure, data, tmp_path):
    module = tmp_path / "tiny.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", module], input=MODULE, text=True)
    server = start(f"loadmodule = {module}")
    assert server.reload() == "finished"
    restart_redis(server)
    assert b"tiny" in [fields[1] for fields in call_directly(data, "MODULE", "LIST")]
    configure()
    assert "loadmodule takes a restart" in server.reload()


def test_acl_user_confines_a_token_and_its_password_shows_nowhere(start, configure, data):
    def section(keys):
        url = f"unix://app:{SECRET}@{data}/redis.sock"
        user = f"user = app on >{SECRET} ~{keys} &* +@all"
        return [user, "[token app]", "token = app-token", "role = full", f"redis = {url}"]

    def status(key):
        return GatewayClient(server, "app-token").get(f"/set/{key}/v").status

    server = start(env={"FYKE_LOG_LEVEL": "debug"})
    for allowed, other in ("ab", "ba"):
        configure(*section(allowed))
        assert server.reload() == "finished"
        wait_until(lambda: status(allowed) == 200, "the user's rules")
        assert status(other) == 400
    restart_redis(server)
    wait_until(lambda: status("b") == 200, "the user to return")

    processes = [server.pid, *children(server.pid)]
    shown = [Path(f"/proc/{pid}/cmdline").read_bytes() for pid in processes]
    assert SECRET.encode() not in b"".join([*shown, *contents(data).values(), server.log.encode()])

    configure()
    assert server.reload() == "finished"
    wait_until(lambda: call_directly(data, "ACL", "USERS") == [b"default"], "the user to go")


def test_check_and_reload_try_a_token_as_the_user_that_it_names(
    start, configure, data, environment
):
    def section(user, url=f"unix://app:{SECRET}@{data}/redis.sock?db=1"):
        return [user, "[token app]", "token = app-token", "role = full", f"redis = {url}"]

    def check(lines):
        return Commands("fyke", environment)(
            "check", "--config", configure(*lines), "--data-dir", data
        )

    user = f"user = app on >{SECRET} ~* &* +@all"
    assert check(section(user)).status == 0
    server = start(*section(user))
    for lines, cause in [
        (section(user.replace(SECRET, "other")), "WRONGPASS"),
        (section("hz = 20"), "WRONGPASS"),
        (section(user, f"unix:{data}/redis.sock?db=16"), "DB index"),
    ]:
        outcome = check(lines)
        assert outcome.status == 2 and SECRET not in outcome.err
        for text in outcome.err, server.reload():
            assert "Redis refuses [token app]" in text and cause in text
    assert GatewayClient(server, "app-token").call("SET", "k", "v") == "OK"


def test_check_names_each_bad_setting_and_no_secret(environment, configure, data):
    fyke = Commands("fyke", environment)
    for line, cause in [
        ("maxmemory-policy = sometimes", "refuses it: argument"),
        ("maxmemory = lots", "refuses it: "),
        (f"masterauht = {SECRET}", "refuses it: "),
        (f"user = app on >my {SECRET} ~*", "refuses it: Syntax error"),
        ("user = default off", "fyke needs the default user"),
        ('user = "default" off', "quotes"),
        (f"requirepass = {SECRET}", "is not allowed"),
        ("port = 6379", "is not allowed"),
        ("APPENDONLY = no", "is not allowed"),
        ("dir = /tmp", "is not allowed"),
        ("loadmodule = module.so", "needs the module's full path"),
    ]:
        outcome = fyke("check", "--config", configure("hz = 20", line), "--data-dir", data)
        assert outcome.status == 2 and cause in outcome.err and SECRET not in outcome.err, line
        assert f"fyke.conf:3: [redis] {line.split()[0].lower()}" in outcome.err

    outcome = fyke("check", "--config", configure("loadmodule = /absent.so"))
    assert outcome.status == 2 and "/absent.so failed to load" in outcome.err
    assert fyke("check", "--config", configure(f"user app on >{SECRET}=")).err.count(SECRET) == 0
    assert "--redis names" in fyke("check", "--config", configure("hz=20"), "--redis=unix:r").err
    assert fyke("check", "--config", configure("hz = 20"), "--data-dir", data).status == 0
    assert not data.exists()


def test_a_value_has_60000_bytes(start, configure, environment, data):
    start(f"masterauth = {'x' * 60_000}")
    assert call_directly(data, "CONFIG", "GET", "masterauth")[1] == b"x" * 60_000
    config = configure(f"masterauth = {'x' * 60_001}")
    outcome = Commands("fyke", environment)("check", "--config", config)
    assert outcome.status == 2 and "more than 60,000 bytes" in outcome.err


@pytest.mark.soak
def test_a_section_with_which_redis_hangs_is_refused(configure, environment, tmp_path):
    module = tmp_path / "hanging.so"
    source = "#include <unistd.h>\nint RedisModule_OnLoad(void) { return sleep(600); }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", module], input=source, text=True)
    check = Commands("fyke", environment).start(
        "check", "--config", configure(f"loadmodule = {module}")
    )
    assert "within 20 seconds" in check.communicate(timeout=60)[1] and check.returncode == 2


@pytest.mark.skipif(not IS_ROOT, reason="--user needs root")
def test_settings_apply_to_a_redis_of_another_user(start, configure, setting):
    server = start("hz = 20", env={"FYKE_USER": "nobody"})
    assert setting("hz") == "20"
    configure("hz = 30")
    assert server.reload() == "finished"
    wait_until(lambda: setting("hz") == "30", "the new setting")


def test_log_names_the_socket_by_its_folder(start, data):
    server = start()
    restart_redis(server)
    assert f"Redis at unix:{data}/redis.sock is" in server.log and "/proc/" not in server.log
