"""redis+sentinel:// URLs, against three real Sentinels."""

import json
import re
import subprocess

import pytest

from support import BUILD, ROOT, wait_until
from support.admin import ADMIN, Admin
from support.commands import Commands
from support.gateway import TOKEN, GatewayClient, error_of, result_of, subscribed
from support.sentinel import NAME, SentinelRedis
from support.tls import make_identity

PATIENT = ("--redis-timeout", "10m")


@pytest.fixture
def start_sentinels(cleanup, tmp_path):
    return lambda **options: cleanup.enter_context(SentinelRedis(tmp_path, **options)).start()


@pytest.fixture
def ha(start_sentinels):
    return start_sentinels()


@pytest.fixture
def fyke(environment):
    return Commands("fyke", environment)


def send(gateway, target):
    """Returns the connection, on which the response will come."""
    client = GatewayClient(gateway)
    client.connection.send(client.format("GET", target))
    return client.connection


def listeners(sentinel):
    return sentinel.call("CLIENT", "LIST", "TYPE", "pubsub").count(b" sub=2 ")


def check_failover(ha, gateway):
    client = GatewayClient(gateway)
    assert client.call("PING") == "PONG"
    ha.fail_over()
    gateway.wait_for_log("the Sentinels move")
    assert client.call("SET", "k", "v") == "OK"
    assert ha.primary.call("GET", "k") == b"v"


def start_load(cleanup, environment, gateway, clients):
    """Returns a function that waits until every client is served, and gives the load's report."""
    variables = {
        **environment,
        "NODE_PATH": str(BUILD / "sdk/node_modules"),
        "UPSTASH_REDIS_REST_URL": f"http://{gateway.address}",
        "UPSTASH_REDIS_REST_TOKEN": TOKEN,
        "CLIENTS": str(clients),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = ["node", ROOT / "tests/e2e/sdk/failover.js"]
    node = cleanup.enter_context(subprocess.Popen(command, env=variables, **pipes))
    cleanup.callback(node.kill)

    def report():
        print(file=node.stdin, flush=True)
        return json.loads(node.stdout.readline())

    return report


def test_planned_failover_and_reloads_fail_no_request_but_those_in_flight(
    ha, start_gateway, cleanup, environment
):
    gateway, clients = start_gateway(ha.url, *PATIENT, workers=2), 8
    report = start_load(cleanup, environment, gateway, clients)
    assert report()["errors"] == []

    ha.begin_failover()
    assert gateway.reload() == "finished"
    ha.finish_failover()
    errors = report()["errors"]
    assert len(errors) <= clients and all("may have run" in error for error in errors), errors

    # The old primary still takes writes, since the Sentinels demote it only after seconds.
    def increments(node):
        return re.findall(rb"cmdstat_incr:calls=\d+", node.call("INFO", "commandstats"))

    at_new, at_old = increments(ha.primary), increments(ha.replica)
    assert gateway.reload() == "finished"
    assert report()["errors"] == []
    assert increments(ha.primary) != at_new
    assert increments(ha.replica) == at_old or b"slave" in ha.replica.call("ROLE")


def test_write_waits_for_the_promotion_and_everything_follows(ha, start_gateway):
    gateway = start_gateway(ha.url + "/2", "--cache", "*", *PATIENT, *ADMIN)
    old, new, admin = ha.primary, ha.replica, Admin(gateway)
    client, stream = GatewayClient(gateway), subscribed(gateway, "c")
    blocked = send(gateway, "/blpop/list/0")
    client.call("SET", "cached", "old")

    def is_cached(value):
        hits = admin.metrics()["fyke_gateway_cache_hits_total"]
        is_right = client.call("GET", "cached") == value
        return is_right and admin.metrics()["fyke_gateway_cache_hits_total"] > hits

    wait_until(lambda: is_cached("old") and old.statistic("blocked_clients"), "every link")
    wait_until(lambda: [listeners(each) for each in ha.sentinels] == [1, 1, 1], "one listener each")
    wait_until(lambda: b"ok" in ha.sentinels[-1].ask("REPLICAS")[0], "the replica to be known")

    new.freeze()
    ha.begin_failover()
    gateway.wait_for_log(f"the Sentinels move '{NAME}' from {old.address} to {new.address}")
    write = send(gateway, "/incr/n")
    wait_until(lambda: not old.statistic("blocked_clients"), "the blocking command to leave")
    new.thaw()
    assert result_of(write.response()) == 1
    assert b"cmdstat_incr" not in old.call("INFO", "commandstats")

    with new.client() as direct:
        direct.call("SELECT", 2)
        assert direct.call("GET", "n") == b"1"
        direct.call("RPUSH", "list", "x")
        direct.call("SET", "cached", "new")
    assert result_of(blocked.response()) == ["list", "x"]
    assert stream.next().startswith("error,c,")
    assert client.call("PUBLISH", "c", "x") == 1
    assert stream.next() == "message,c,x"
    wait_until(lambda: is_cached("new"), "the cache to follow")
    assert gateway.complaints == []


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_first_write_after_the_promotion_succeeds(ha, start_gateway, fault):
    """A frozen primary would hold the link for three times --redis-timeout."""
    gateway = start_gateway(ha.url, *PATIENT)
    client = GatewayClient(gateway)
    assert client.call("INCR", "n") == 1
    wait_until(lambda: ha.replica.call("GET", "n"), "the copy")
    getattr(ha.primary, fault)()
    in_flight = send(gateway, "/incr/other")

    ha.detect_failure()
    gateway.wait_for_log("the Sentinels move")
    assert client.call("INCR", "n") == 2
    assert ha.replica.call("GET", "n") == b"2"
    assert in_flight.response().status == 503 or ha.replica.call("GET", "other") == b"1"


def test_promotion_that_hangs_is_not_waited_for(ha, start_gateway):
    gateway = start_gateway(ha.url, "--redis-timeout", "2s")
    client = GatewayClient(gateway)
    wait_until(lambda: b"ok" in ha.sentinels[-1].ask("REPLICAS")[0], "the replica to be known")
    wait_until(lambda: client.get("/ping").status == 200, "the link")
    ha.replica.freeze()
    ha.begin_failover()
    gateway.wait_for_log(f"from {ha.replica.address} to {ha.primary.address}")
    wait_until(lambda: client.get("/incr/n").status == 200, "a write at the old primary")


def test_dead_frozen_and_stale_sentinels_are_passed_over(start_sentinels, start_gateway):
    ha = start_sentinels(password="hush")
    ha.fail_over()
    stale = ha.add_lone_sentinel(ha.replica)
    ha.sentinels[0].stop()
    ha.sentinels[1].freeze()
    url = f"redis+sentinel://:hush@{ha.hosts.replace(',', f',{stale.address},', 1)}/{NAME}"
    gateway = start_gateway(url, *PATIENT)
    assert GatewayClient(gateway).call("SET", "k", "v") == "OK"
    assert ha.primary.call("GET", "k") == b"v"
    assert stale.ask("GET-MASTER-ADDR-BY-NAME")[1] == str(ha.replica.port).encode()
    gateway.wait_for_log(f"the Sentinel at {ha.sentinels[0].address} is unavailable")


def test_replica_that_a_sentinel_names_is_not_used(ha, start_gateway):
    wrong = ha.add_lone_sentinel(ha.replica)
    gateway = start_gateway(f"redis+sentinel://{wrong.address}/{NAME}", *PATIENT)
    gateway.wait_for_log("the server that the Sentinels name is a replica")
    write = send(gateway, "/incr/n")
    wrong.call("SENTINEL", "REMOVE", NAME)
    wrong.call("SENTINEL", "MONITOR", NAME, "127.0.0.1", ha.primary.port, 2)
    assert result_of(write.response()) == 1
    assert b"errorstat_READONLY" not in ha.replica.call("INFO", "errorstats")


def test_primary_may_be_announced_by_its_host_name(ha, fyke):
    sentinel = ha.add_lone_sentinel(ha.primary)
    for setting in "resolve-hostnames", "announce-hostnames":
        sentinel.call("SENTINEL", "CONFIG", "SET", setting, "yes")
    sentinel.call("SENTINEL", "MONITOR", "named", "localhost", ha.primary.port, 2)
    check = fyke("check", "--redis", f"redis+sentinel://{sentinel.address}/named")
    assert check.status == 0 and f"primary at localhost:{ha.primary.port}" in check.out


def test_primary_is_served_while_every_sentinel_is_down(ha, start_gateway, fyke):
    gateway = start_gateway(ha.url, *PATIENT, *ADMIN)
    client = GatewayClient(gateway)
    assert client.call("INCR", "n") == 1
    ha.sentinels[0].stop()
    ha.sentinels[1].freeze()
    ha.sentinels[2].stop()
    assert client.call("BLPOP", "list", "0.01") is None
    assert gateway.reload() == "finished"
    assert client.call("INCR", "n") == 2
    assert Admin(gateway).health()[0] == 200
    ha.sentinels[1].stop()

    check = fyke("check", "--redis", ha.url)
    assert check.status == 1 and "no Sentinel can be asked" in check.err
    late = start_gateway(ha.url, *PATIENT, *ADMIN)
    assert "no Sentinel can be asked" in error_of(GatewayClient(late).get("/ping"), 503)
    assert "no Sentinel answers" in Admin(late).health()[1]
    ha.sentinels[1].start()
    wait_until(lambda: Admin(late).health()[0] == 200, "the Sentinel to be found")


def test_library_client_learns_of_the_other_sentinels(ha, serve):
    first = ha.sentinels[0]
    url = f"redis+sentinel://localhost:{first.port}/{NAME}"
    hits = serve("examples/hits", "--workers", 1, "--redis", url)
    wait_until(lambda: [listeners(each) for each in ha.sentinels] == [1, 1, 1], "one listener each")
    first.stop()
    ha.fail_over()
    hits.wait_for_log("the Sentinels move")
    assert hits.http().request("GET", "/").body == b"1\n"
    assert ha.primary.call("DBSIZE") == 1


def test_tls_and_two_passwords_through_a_failover(start_sentinels, start_gateway, tmp_path, fyke):
    """The Sentinels announce IP addresses, which the certificate does not cover."""
    authority = make_identity(tmp_path, "authority")
    identity = make_identity(tmp_path, "all", authority, "DNS:localhost")
    ha = start_sentinels(password="hush-1", sentinel_password="hush-2", tls=(authority, identity))
    tls = ["--redis-ca", authority.certificate, "--redis-cert", identity.certificate]
    tls += ["--redis-key", identity.key]
    bare = f"rediss+sentinel://:hush-1@{ha.hosts.replace('127.0.0.1', 'localhost')}/{NAME}"
    gateway = start_gateway(bare + "?sentinel_password=hush-2", *tls, *PATIENT, *ADMIN)
    check_failover(ha, gateway)

    shown = [gateway.log, gateway.stdout, fyke("status").out, json.dumps(Admin(gateway).status())]
    for url, cause in [
        (bare, "the URL has no sentinel_password"),
        (bare + "?sentinel_password=hush-1", "WRONGPASS"),
        (bare.replace("hush-1", "hush-2") + "?sentinel_password=hush-2", "WRONGPASS"),
    ]:
        check = fyke("check", "--redis", url, *tls)
        assert check.status == 1 and cause in check.err
        shown += check[1:]
    assert all(shown[:4]) and not any("hush" in text for text in shown)


def test_sentinel_user_needs_only_one_command(ha, start_gateway):
    for sentinel in ha.sentinels:
        rules = ["on", ">hush", "+sentinel|get-master-addr-by-name"]
        sentinel.call("ACL", "SETUSER", "fyke", *rules)
    gateway = start_gateway(ha.url + "?sentinel_username=fyke&sentinel_password=hush", *PATIENT)
    check_failover(ha, gateway)
    assert listeners(ha.sentinels[0]) == 0


def test_check_and_errors_name_the_cause(ha, start_gateway, fyke):
    check = fyke("check", "--redis", ha.url)
    assert check.status == 0 and f"answers, with its primary at {ha.primary.address}" in check.out

    misnamed = ha.url.replace(NAME, "other")
    for url, cause in [
        (misnamed, "the Sentinels know no master named 'other'"),
        (f"redis+sentinel://{ha.primary.address}/{NAME}", "the server is not a Sentinel"),
        (ha.sentinels[0].url, "write the URL as redis+sentinel://"),
        (f"{ha.primary.url},{ha.replica.address}", "not a node of a cluster"),
    ]:
        check = fyke("check", "--redis", url)
        assert check.status == 1 and cause in check.err, url

    gateway = start_gateway(misnamed, *PATIENT, *ADMIN)
    assert "no master named 'other'" in error_of(GatewayClient(gateway).get("/ping"), 503)
    assert "no master of that name" in Admin(gateway).health()[1]
