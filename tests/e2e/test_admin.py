"""The admin listener and the counters, as any program on fk_serve() has them."""

import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import HttpConnection, format_request, wait_until
from support.admin import ADMIN, Admin

METERED = "tests/e2e/programs/metered"
LINES = r'test_lines_total{kind="a \"line\" \\"}'
ANSWER_SIZE = 10
MIB = 1 << 20


def say(stream, line=""):
    """Returns the pid of the worker that answered."""
    stream.sendall(line.encode() + b"\n")
    answer = b""
    while len(answer) < ANSWER_SIZE:
        answer += (part := stream.recv(ANSWER_SIZE - len(answer)))
        assert part, "the server closed the connection"
    return int(answer)


def pids(admin):
    return [worker["pid"] for worker in admin.status()["workers"]]


@pytest.fixture
def server(serve):
    return serve(METERED, *ADMIN, "--workers", 2, "--memory", "128M")


@pytest.fixture
def admin(server):
    return Admin(server)


def test_it_is_off_by_default(serve):
    server = serve("examples/echo")
    server.stop()
    assert len(server.addresses) == 1


def test_status_has_the_server_and_each_worker(server, admin):
    pid = say(server.connect())
    status = admin.status()
    assert (status["name"], status["pid"], status["connections"]) == ("metered", server.pid, 1)
    assert (status["healthy"], status["reason"]) == (True, None)
    assert sorted(pids(admin)) == sorted(server.workers)
    for number, worker in enumerate(status["workers"]):
        assert (worker["number"], worker["state"]) == (number, "serving")
        assert worker["connections"] == (worker["pid"] == pid)
        assert worker["metrics"]["test_lines_total"] == {'a "line" \\': worker["pid"] == pid}
        assert worker["pool"]["budget_bytes"] == 64 * MIB
        assert 0 < worker["uptime_seconds"] < status["uptime_seconds"]


def test_traffic_is_counted_exactly_and_the_admin_listeners_is_not(server, admin):
    streams = [server.connect() for _ in range(3)]
    for stream in streams:
        say(stream, "1234")
        admin.get("/")
    streams[0].close()
    admin.wait_for("fyke_connections", 2)
    admin.wait_for("fyke_sent_bytes_total", 3 * ANSWER_SIZE)
    metrics = admin.metrics()
    assert metrics["fyke_connections_accepted_total"] == 3
    assert metrics["fyke_received_bytes_total"] == 3 * 5
    assert metrics["fyke_workers"] == 2


def test_its_requests_are_not_in_the_access_log(serve):
    server = serve("examples/hello", *ADMIN, "--access-log", "--workers", 1)
    Admin(server).status()
    server.http().request("GET", "/greeting")
    server.wait_for_log("/greeting")
    assert "/status" not in server.log


def test_a_programs_own_metrics_are_summed_over_its_workers(server, admin):
    streams = [server.connect(), server.connect()]
    assert len({say(streams[i % 2], f"see {n}") for i, n in enumerate([10, 11, 1500, 1501])}) == 2
    text = admin.get("/metrics").body.decode()
    expected = f"""# HELP test_lines_total A \\\\ and a new line.
# TYPE test_lines_total counter
{LINES} 4
# HELP test_sizes_meters Sizes.
# TYPE test_sizes_meters histogram
test_sizes_meters_bucket{{of="things",le="0.01"}} 1
test_sizes_meters_bucket{{of="things",le="1.5"}} 3
test_sizes_meters_bucket{{of="things",le="+Inf"}} 4
test_sizes_meters_count{{of="things"}} 4
test_sizes_meters_sum{{of="things"}} 3.022
# HELP test_debt Goes down.
# TYPE test_debt gauge
test_debt -2
"""
    assert expected in text
    assert admin.status()["metrics"]["test_sizes_meters"] == {
        "things": {"bounds": [0.01, 1.5], "buckets": [1, 2, 1], "count": 4, "sum": 3.022}
    }


@pytest.mark.parametrize(
    "names, complaint",
    [
        (["not-a-name"], '"not-a-name": a name or label has letters'),
        (["twice", "twice"], '"twice": the name is taken'),
        (["fyke_workers"], '"fyke_workers": the name is taken'),
    ],
)
def test_a_bad_metric_stops_the_start(launch, names, complaint):
    server = launch(METERED, "--listen", "127.0.0.1:0", env={"FYKE_EXTRA": ",".join(names)})
    assert server.wait() != 0
    assert complaint in server.log


def test_there_is_room_for_more_series_than_a_block_has(serve):
    names = [f"m{i}" for i in range(1000)]
    server = serve(METERED, *ADMIN, "--workers", 1, env={"FYKE_EXTRA": ",".join(names)})
    admin = Admin(server)
    say(stream := server.connect())
    assert server.reload() == "finished"
    server.wait_for_workers(1)
    say(stream)
    status = admin.status()
    assert {status["metrics"][name] for name in names} == {2}
    assert {status["workers"][0]["metrics"][name] for name in names} == {1}
    assert admin.metrics()['fyke_reloads_total{result="finished"}'] == 1


def test_a_family_has_the_series_that_workers_have_asked_for(server, admin):
    assert "test_visits_total" not in admin.status()["metrics"]
    streams = {say(stream): stream for stream in [server.connect(), server.connect()]}
    dead, living = streams
    for pid, words in [(dead, "b x"), (dead, 'a "y'), (living, "b x"), (living, "a z")]:
        say(streams[pid], f"visit {words}")
    visits = {"a": {'"y': 1, "z": 1}, "b": {"x": 2}}
    metrics = admin.status()["metrics"]
    assert (metrics["test_visits_total"], metrics["test_guests"]) == (visits, {"a": 2, "b": 2})
    assert metrics["test_stays_seconds"]["b"]["x"]["buckets"] == [0, 2, 0]
    lines = admin.metrics()
    assert lines[r'test_visits_total{who="a",where="\"y"}'] == 1
    assert lines['test_stays_seconds_bucket{who="b",where="x",le="1500"}'] == 2

    os.kill(dead, signal.SIGKILL)
    new = admin.wait_for_worker(lambda worker: worker["pid"] not in streams, "a new worker")
    metrics = admin.status()["metrics"]
    assert (metrics["test_visits_total"], metrics["test_guests"]) == (visits, {"a": 1, "b": 1})

    say(wait_until(lambda: say(stream := server.connect()) == new["pid"] and stream), "visit b x")
    own = admin.wait_for_worker(lambda worker: worker["pid"] == new["pid"], "it")["metrics"]
    assert own["test_visits_total"] == {"a": {'"y': 0, "z": 0}, "b": {"x": 1}}
    assert own["test_guests"] == {"a": 0, "b": 1}
    assert server.reload() == "finished"
    assert admin.status()["metrics"]["test_visits_total"]["b"] == {"x": 3}


def test_a_dead_workers_counts_stay_and_its_gauges_go(server, admin):
    streams = {say(stream): stream for stream in [server.connect(), server.connect()]}
    dead, living = streams
    os.kill(dead, signal.SIGKILL)
    server.wait_for_log(f"pid {dead}")
    new = admin.wait_for_worker(lambda worker: worker["pid"] not in streams, "a new worker")
    assert sorted(pids(admin)) == sorted([living, new["pid"]])
    assert new["metrics"]["fyke_received_bytes_total"] == 0
    metrics = admin.metrics()
    assert (metrics[LINES], metrics["test_debt"], metrics["fyke_connections"]) == (2, -0.5, 1)
    assert metrics["fyke_worker_restarts_total"] == 1


def test_no_total_goes_back_through_deaths_scaling_and_reloads(server, admin):
    def watch():
        before, readings = {}, 0
        while not done:
            try:
                now = admin.metrics()
            except (OSError, AssertionError):  # its worker was killed
                continue
            for name, value in before.items():
                assert not re.search("_total|_bucket|_sum|_count", name) or now[name] >= value
            before, readings = now, readings + 1
        return readings

    def talk():
        for _ in range(4):
            with server.connect() as stream:
                say(stream, "see 1")

    def talk_once_workers_are(count):
        wait_until(lambda: len(server.workers) == count, f"{count} workers")
        talk()

    done = False
    with ThreadPoolExecutor() as threads:
        watcher = threads.submit(watch)
        try:
            for _ in range(3):
                talk()
                os.kill(victim := server.workers[0], signal.SIGKILL)
                server.wait_for_log(f"pid {victim}. was killed")
                talk_once_workers_are(2)
                server.signal(signal.SIGTTIN)
                talk_once_workers_are(3)
                assert server.reload() == "finished"
                talk_once_workers_are(3)
                server.signal(signal.SIGTTOU)
                talk_once_workers_are(2)
        finally:
            done = True
        assert watcher.result() > 0
    metrics = admin.metrics()
    assert metrics[LINES] == metrics["fyke_connections_accepted_total"] == 3 * 5 * 4
    assert metrics["fyke_worker_restarts_total"] == 3
    assert metrics['fyke_reloads_total{result="finished"}'] == 3


def test_counters_come_and_go_at_reloads_and_keep_their_totals(serve, tmp_path):
    def reload_with(text):
        file.write_text(text)
        return server.reload()

    def extras():
        return {name: value for name, value in admin.metrics().items() if name.startswith("x_")}

    def step(text):
        assert reload_with(text) == "finished"
        server.wait_for_workers(1)
        say(stream)
        return extras()

    file = tmp_path / "metered.ini"
    file.write_text("extra = x_a\nextra = x_b\n")
    server = serve(METERED, *ADMIN, "--workers", 1, "--config", file)
    admin = Admin(server)
    say(stream := server.connect())
    assert step("extra = x_c\nextra = x_b\n") == {"x_c": 1, "x_b": 2}
    assert step("") == {}
    assert reload_with("extra = x-y\n").startswith("failed")
    assert admin.metrics()["fyke_last_reload_failed"] == 1
    assert step("extra = x_a\n") == {"x_a": 2}
    assert admin.metrics()["fyke_last_reload_failed"] == 0

    metrics = admin.metrics()
    assert (metrics[LINES], metrics["fyke_connections_accepted_total"]) == (4, 1)
    assert (metrics["fyke_migrations_total"], metrics["fyke_connections"]) == (3, 1)
    assert metrics['fyke_reloads_total{result="failed"}'] == 1
    assert metrics["fyke_worker_restarts_total"] == 0


@pytest.mark.parametrize("place", ["hook", "worker"])
def test_a_reload_that_is_undone_counts_as_one_failure(serve, tmp_path, place):
    (file := tmp_path / "reloadable.ini").write_text("")
    server = serve("tests/e2e/programs/reloadable", *ADMIN, "--workers", 1, "--config", file)
    file.write_text(f"fail = {place}\n")
    assert server.reload().startswith("failed")
    metrics = Admin(server).status()["metrics"]
    assert metrics["fyke_reloads_total"] == {"finished": 0, "failed": 1}
    assert metrics["fyke_last_reload_failed"] == 1


def test_a_reload_can_turn_it_on_and_its_connections_outlive_the_next(serve, tmp_path):
    (file := tmp_path / "metered.ini").write_text("")
    server = serve(METERED, "--workers", 1, "--config", file)
    say(server.connect())
    file.write_text("admin = 127.0.0.1:0\n")
    assert server.reload() == "finished"
    with HttpConnection(Admin(server).address) as connection:
        assert connection.request("GET", "/status").json()["generation"] == 2
        assert server.reload() == "finished"
        server.wait_for_workers(1)
        status = connection.request("GET", "/status").json()
    assert (status["generation"], status["metrics"]["fyke_received_bytes_total"]) == (3, 1)


def test_the_map_shows_each_chunks_use(server, admin):
    def pool_with(full_chunks):
        def fits(worker):
            return worker["pid"] == pid and worker["pool"]["tiles"].count(100) == full_chunks

        return admin.wait_for_worker(fits, f"{full_chunks} full chunks")["pool"]

    pid = say(stream := server.connect(), "hold 2000")  # its block stays cached in the first chunk
    say(stream, f"hold {11 * MIB}")
    pool = pool_with(3)
    assert 0 < pool["tiles"][0] < 50 and pool["tile_bytes"] == 4 * MIB
    assert 12 * MIB <= pool["used_bytes"] < pool["committed_bytes"] == 16 * MIB
    say(stream, "drop")
    assert pool_with(0)["used_bytes"] < MIB


def test_a_stalled_worker_shows_as_lag(server, admin):
    os.kill(pid := server.workers[0], signal.SIGSTOP)
    try:
        admin.wait_for_worker(lambda w: w["pid"] == pid and w["loop_lag_seconds"] > 0.3, "lag")
    finally:
        os.kill(pid, signal.SIGCONT)
    wait_until(lambda: sum(admin.status()["metrics"]["fyke_loop_lag_seconds"]["buckets"][-3:]))


def test_health_follows_the_programs_hook(serve):
    server = serve(METERED, *ADMIN, "--workers", 1)
    admin, stream = Admin(server), server.connect()
    assert admin.health() == (200, "ok")
    say(stream, 'bad the "disk" is\tfull é' + "!" * 100)
    reason = ('the "disk" is?full ??' + "!" * 100)[:95]
    assert admin.health() == (503, reason)
    assert (admin.status()["reason"], admin.metrics()["fyke_healthy"]) == (reason, 0)
    say(stream, "heal")
    assert admin.health() == (200, "ok")


def test_a_stopping_server_is_not_healthy(server, admin):
    request = format_request("GET", "/healthz")
    with HttpConnection(admin.address) as connection:
        connection.send(request + request[:-1])
        assert connection.response().status == 200
        server.signal(signal.SIGTERM)
        wait_until(lambda: len(server.workers) == 1, "the idle worker to stop")
        connection.send(request[-1:] + format_request("GET", "/status"))
        response = connection.response()
        assert connection.response().json()["metrics"]["fyke_worker_restarts_total"] == 0
    assert (response.status, response.body) == (503, b"the server is stopping\n")
    assert server.wait() == 0


def test_it_only_reads(admin):
    with HttpConnection(admin.address) as connection:
        for method in ["POST", "PUT", "DELETE"]:
            response = connection.request(method, "/status", b"{}")
            assert (response.status, response.headers["allow"]) == (405, "GET, HEAD")
        assert connection.request("HEAD", "/healthz").status == 200
        assert connection.request("GET", "/metrics?x=1").status == 200
        assert connection.request("GET", "/dashboard.js").status == 404


def test_on_loopback_it_answers_only_to_local_names(admin):
    for host in ["localhost", "LocalHost:9", "127.0.0.1:9", "192.0.2.1", "[::1]", "[::1]:9"]:
        assert admin.get("/status", {"Host": host}).status == 200, host
    for host in ["rebound.test", "localhost.test:9", "127.0.0.1.test", "1" * 100, "[v1.x]"]:
        for target in ["/", "/status", "/metrics", "/healthz"]:
            assert admin.get(target, {"Host": host}).status in (400, 403), host
    assert admin.get("/", {"Host": "rebound.test"}).status == 403
    with HttpConnection(admin.address) as connection:
        connection.send(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert connection.response().status == 200


def test_elsewhere_it_answers_to_any_name(serve, tmp_path):
    server = serve(METERED, "--admin", f"unix:{tmp_path}/admin")
    assert Admin(server).get("/healthz", {"Host": "proxy.test"}).status == 200


def test_an_address_in_use_stops_the_start(launch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        server = launch(METERED, "--listen", "127.0.0.1:0", "--admin", address)
        assert server.wait() == 1
    assert f"cannot listen on {address}" in server.log


def test_the_page_needs_nothing_else(admin):
    response = admin.get("/")
    page, policy = response.body.decode(), response.headers["content-security-policy"]
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    [nonce] = set(re.findall(r"'nonce-(\w+)'", policy))
    assert policy.startswith("default-src 'none';") and page.count(f'nonce="{nonce}"') == 2
    assert nonce not in admin.get("/").body.decode()
    assert re.findall(r'(?:src|href)="(?!data:)(.*?)"', page) == [
        "status",
        "status",
        "metrics",
        "healthz",
    ]
