/* Which Sentinels a client asks, and for how long. test_gateway_sentinel.py has real ones. */
#include "tests/unit/redis/fixture.h"

#include <fyke/listener.h>
#include <fyke/socket.h>

enum { MAX_SENTINELS = 32, SERVER_COUNT = MAX_SENTINELS + 1 };

/* A mock that is both a Sentinel and a primary. It answers GET with its number, and BLPOP never. */
static struct server {
    char address[FK_ADDRESS_TEXT_SIZE];
    const char *refusal; /* if set, its reply to SENTINEL */
    bool is_cut_off;     /* it hangs up on every command */
    bool is_balancer;    /* its connections lead to the first two servers in turn */
    int connections;
    fk_ref subscriber; /* the last one */
} servers[SERVER_COUNT];

/* What the Sentinels agree on: the primary's number, and that the first so many are Sentinels. */
static int primary, listed;
static int selected; /* the number of the replica that they are promoting, or 0 */

static fk_ref dropped; /* a connection that gets no replies */
static fk_loop *servers_loop;
static int failovers;

static struct server *server_of(fk_ctx *ctx)
{
    return (struct server *)fk_config(ctx);
}

static fk_bytes port_of(int number)
{
    return fk_text(strchr(servers[number].address, ':') + 1);
}

static void put_answer(fk_buf *out, fk_bytes question, int number)
{
    fk_bytes host = FK_LIT("127.0.0.1");

    if (fk_equal(question, FK_LIT("MYID"))) { /* a Sentinel's id is its port */
        fk_buf_printf(out, "$%zu\r\n%s\r\n", port_of(number).len, port_of(number).ptr);
        return;
    }
    if (fk_equal(question, FK_LIT("GET-MASTER-ADDR-BY-NAME"))) {
        fk_resp_put_command(out, (fk_bytes[]){ host, port_of(primary) }, 2);
        return;
    }
    if (fk_equal(question, FK_LIT("MASTER"))) { /* each failover raises the primary's number */
        fk_buf_printf(out, "*2\r\n+config-epoch\r\n+%d\r\n", primary);
        return;
    }
    if (fk_equal(question, FK_LIT("REPLICAS")) && selected) {
        fk_buf_printf(out,
                      "*1\r\n*6\r\n+flags\r\n+slave,promoted\r\n+ip\r\n+%s\r\n+port\r\n+%s\r\n",
                      host.ptr, port_of(selected).ptr);
        return;
    }
    int count = fk_equal(question, FK_LIT("SENTINELS")) ? listed : 0;
    fk_buf_printf(out, "*%d\r\n", count);
    for (int i = 0; i < count; i++)
        fk_resp_put_command(out,
                            (fk_bytes[]){ FK_LIT("ip"), host, FK_LIT("port"), port_of(i),
                                          FK_LIT("runid"), port_of(i) },
                            6);
}

static void answer(fk_ctx *ctx, fk_msg msg)
{
    struct server *server = server_of(ctx);
    fk_buf out = { 0 };

    if (ctx == fk_ref_get(dropped))
        return;
    if (server->is_cut_off) {
        fk_abort(ctx);
        return;
    }
    for (fk_bytes in = *FK_AS(fk_bytes, msg); in.len;) {
        fk_bytes command = fk_resp_next_value(&in);
        fk_resp_next(&command);
        fk_bytes name = fk_resp_next(&command).text;

        if (fk_equal(name, FK_LIT("SUBSCRIBE")))
            server->subscriber = fk_ref_of(ctx);
        if (fk_equal(name, FK_LIT("SENTINEL")) && server->refusal)
            fk_buf_put(&out, fk_text(server->refusal));
        else if (fk_equal(name, FK_LIT("SENTINEL")))
            put_answer(&out, fk_resp_next(&command).text, *(int *)fk_state(ctx));
        else if (fk_equal(name, FK_LIT("HELLO")))
            fk_resp_put_command(&out, (fk_bytes[]){ FK_LIT("role"), FK_LIT("master") }, 2);
        else if (fk_equal(name, FK_LIT("GET")))
            fk_buf_printf(&out, ":%d\r\n", (int)(server - servers));
        else if (!fk_equal(name, FK_LIT("BLPOP")))
            fk_buf_put(&out, FK_LIT("+PONG\r\n"));
    }
    fk_write_bytes(ctx, fk_buf_bytes(&out));
    fk_buf_clear(&out);
}

static void on_active(fk_ctx *ctx)
{
    struct server *server = server_of(ctx);
    int *number = fk_state(ctx);

    *number = server->is_balancer ? server->connections % 2 : (int)(server - servers);
    server->connections++;
}

static void on_inactive(fk_ctx *ctx)
{
    server_of(ctx)->connections--;
}

static void count_failover(void *arg)
{
    (void)arg;
    failovers++;
}

/* The clock stands still meanwhile. */
static void exchange(void)
{
    for (int i = 0; i < 10; i++) {
        fk_loop_turn(the.loop, 0);
        fk_loop_turn(servers_loop, 0);
    }
}

static void pass(fk_time time)
{
    for (; time > 0; time -= FK_MS(100)) {
        fk__loop_advance(the.loop, FK_MS(100));
        exchange();
    }
}

#define PASS_UNTIL(condition) TURN_UNTIL((pass(FK_MS(100)), (condition)))

static void cut_off(int count, bool is_cut_off)
{
    for (int i = 0; i < count; i++)
        servers[i].is_cut_off = is_cut_off;
}

/* Replaces the client by one whose URL has these hosts. */
static void reopen(const char *hosts, fk_redis_options options)
{
    char url[256];

    close_client();
    TURN_UNTIL((exchange(), servers[0].connections + servers[1].connections == 0));
    snprintf(url, sizeof url, "redis+sentinel://%s/main", hosts);
    options.url = url;
    assert_int_equal(fk_redis_open(&the.redis, the.loop, &options), 0);
}

static void expect_primary(int number)
{
    char reply[16];

    call("GET k");
    PASS_UNTIL(the.recorded > the.checked);
    snprintf(reply, sizeof reply, ":%d\r\n", number);
    expect_reply(reply);
}

/* The URL has only the first server. The second is the other Sentinel, and the third is primary. */
static int start(void **state)
{
    static const fk_handler mock = { .state_size = sizeof(int),
                                     .on_active = on_active,
                                     .on_inactive = on_inactive,
                                     .on_read = answer };
    char url[2 * FK_ADDRESS_TEXT_SIZE];

    assert_int_equal(fk_loop_new(&servers_loop, NULL), 0);
    assert_int_equal(set_up(state), 0);
    for (struct server *server = servers; server < servers + SERVER_COUNT; server++) {
        fk_listener listener = { .address = "127.0.0.1:0",
                                 .pipeline = FK_PIPELINE({ .handler = &mock, .cfg = server }) };
        fk_address address;
        fk_ref ref;

        *server = (struct server){ 0 };
        assert_int_equal(fk_listen(servers_loop, &listener, &ref), 0);
        assert_int_equal(fk_local_address(fk_ref_get(ref), &address), 0);
        fk_address_format(&address, server->address);
    }
    primary = listed = 2;
    failovers = selected = 0;
    dropped = (fk_ref){ 0 };

    the.loop->now = fk_clock_now();
    the.loop->manual_clock = true;
    snprintf(url, sizeof url, "redis+sentinel://%s/main", servers[0].address);
    fk_redis_options options = { .url = url,
                                 .on_link = count_link_changes,
                                 .on_failover = count_failover };
    assert_int_equal(fk_redis_open(&the.redis, the.loop, &options), 0);
    PASS_UNTIL(the.ups == 1 && servers[1].connections == 2);
    pass(FK_SECONDS(1));
    return 0;
}

static int stop(void **state)
{
    (void)state;
    int err = tear_down();
    fk_loop_free(servers_loop);
    return err;
}

static void no_more_than_32_are_asked(void **state)
{
    (void)state;
    listed = MAX_SENTINELS + 1;
    PASS_UNTIL(servers[MAX_SENTINELS - 1].connections == 2);
    pass(FK_SECONDS(2));
    assert_int_equal(servers[MAX_SENTINELS].connections, 0);
}

static void one_that_has_left_is_forgotten_after_a_minute(void **state)
{
    static const char *const refusals[] = { "-ERR broken\r\n", "*-1\r\n" };

    (void)state;
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        listed = 2;
        PASS_UNTIL(servers[1].connections == 2);
        listed = 1;
        servers[1].refusal = refusals[i];
        pass(FK_SECONDS(58));
        assert_int_equal(servers[1].connections, 2);
        pass(FK_SECONDS(4));
        TURN_UNTIL((exchange(), servers[1].connections == 0));
    }
}

static void none_is_forgotten_while_all_are_down(void **state)
{
    (void)state;
    servers[0].refusal = servers[1].refusal = "-ERR broken\r\n";
    pass(FK_SECONDS(70));
    servers[1].refusal = NULL;
    primary = 3;
    PASS_UNTIL(the.ups == 2);
    call("GET k");
    PASS_UNTIL(the.recorded == 1);
    expect_reply(":3\r\n");
}

static void an_old_primary_has_500_ms_to_answer(void **state)
{
    (void)state;
    call("BLPOP k 0");
    primary = 3;
    PASS_UNTIL(failovers == 1);
    call("GET k");
    pass(FK_MS(400));
    assert_int_equal(the.recorded, 0);
    pass(FK_MS(100));
    assert_true(the.recorded > 0);
    PASS_UNTIL(the.recorded == 2);
    expect_failure(-ECONNRESET);
    expect_reply(":3\r\n");
}

/* The client misses a failover, and the old primary has not been demoted yet. */
static void a_reconnection_waits_for_the_sentinels(void **state)
{
    (void)state;
    cut_off(SERVER_COUNT, true);
    call("GET k");
    pass(FK_SECONDS(5));
    expect_failure(-ECONNRESET);
    primary = 3;
    cut_off(SERVER_COUNT, false);
    expect_primary(3);
}

static void a_reconnection_waits_no_longer_than_300_ms(void **state)
{
    (void)state;
    cut_off(2, true);
    pass(FK_SECONDS(2));
    fk_redis_reconnect(the.redis);
    TURN_UNTIL((exchange(), strstr(fk_redis_problem(the.redis), "no Sentinel has confirmed")));
    pass(FK_MS(200));
    assert_int_equal(the.ups, 1);
    pass(FK_MS(100));
    TURN_UNTIL((exchange(), the.ups == 2));
    expect_primary(2);
}

static void a_subscription_that_a_firewall_drops_is_renewed(void **state)
{
    (void)state;
    TURN_UNTIL((exchange(), fk_ref_get(servers[1].subscriber)));
    dropped = servers[1].subscriber;
    pass(FK_SECONDS(5));
    TURN_UNTIL((exchange(), !fk_ref_get(dropped) && fk_ref_get(servers[1].subscriber)));
}

static void each_one_behind_a_load_balancer_is_subscribed_to(void **state)
{
    (void)state;
    servers[4].is_balancer = true;
    reopen(servers[4].address, (fk_redis_options){ 0 });
    PASS_UNTIL(servers[0].connections == 2 && servers[1].connections == 2);
}

/* A Sentinel in TILT mode takes 30 s to announce a promotion. */
static void a_promoted_replica_is_kept_through_a_lost_connection(void **state)
{
    (void)state;
    selected = 3;
    PASS_UNTIL(the.ups == 2);
    pass(FK_SECONDS(5));
    servers[3].is_cut_off = true;
    call("GET k");
    pass(FK_MS(500));
    expect_failure(-ECONNRESET);
    servers[3].is_cut_off = false;
    expect_primary(3);
}

static void the_shortest_timeout_limits_the_wait_for_a_promotion(void **state)
{
    char url[256];
    fk_redis *patient;

    (void)state;
    snprintf(url, sizeof url, "redis+sentinel://%s/main", servers[1].address);
    fk_redis_options options = { .url = url, .timeout = FK_NEVER };
    assert_int_equal(fk_redis_open(&patient, the.loop, &options), 0);
    close_client();
    options = (fk_redis_options){ .url = url, .on_failover = count_failover };
    assert_int_equal(fk_redis_open(&the.redis, the.loop, &options), 0);
    expect_primary(2);

    servers[3].is_cut_off = true;
    selected = 3;
    PASS_UNTIL(failovers == 1);
    expect_primary(2);
    fk_redis_close(patient);
}

static void a_refusal_is_reported_before_a_lost_connection(void **state)
{
    char hosts[2 * FK_ADDRESS_TEXT_SIZE];

    (void)state;
    servers[0].is_cut_off = true;
    servers[1].refusal = "-NOPERM not you\r\n";
    snprintf(hosts, sizeof hosts, "%s,%s", servers[0].address, servers[1].address);
    reopen(hosts, (fk_redis_options){ 0 });
    PASS_UNTIL(strstr(fk_redis_problem(the.redis), "no Sentinel can be asked"));
    expect_problem("NOPERM");
}

static void the_last_primary_is_used_unless_all_lack_the_name(void **state)
{
    char hosts[2 * FK_ADDRESS_TEXT_SIZE];
    fk_redis_options options = { .last_primary = servers[3].address };

    (void)state;
    servers[0].refusal = servers[1].refusal = "*-1\r\n";
    snprintf(hosts, sizeof hosts, "%s,%s", servers[0].address, servers[1].address);
    reopen(hosts, options);
    PASS_UNTIL(strstr(fk_redis_problem(the.redis), "no master named 'main'"));

    servers[0].is_cut_off = true;
    reopen(hosts, options);
    expect_primary(3);
}

/* SENTINEL REMOVE and MONITOR name another primary, with a lower epoch. */
static void a_lost_ones_answer_counts_until_another_takes_it_back(void **state)
{
    (void)state;
    primary = 4;
    PASS_UNTIL(the.ups == 2);
    pass(FK_SECONDS(2));
    servers[0].is_cut_off = true;
    pass(FK_SECONDS(2));
    primary = 3;
    pass(FK_SECONDS(2));
    expect_primary(3);
}

static void one_that_restarts_with_an_old_configuration_is_not_believed(void **state)
{
    (void)state;
    primary = 4;
    PASS_UNTIL(the.ups == 2);
    pass(FK_SECONDS(2));
    cut_off(2, true);
    pass(FK_SECONDS(2));
    primary = 3;
    servers[1].is_cut_off = false;
    pass(FK_SECONDS(4));
    expect_primary(4);
}

static void an_open_client_lets_the_loop_shut_down(void **state)
{
    (void)state;
    fk_loop_shutdown(the.loop, FK_MS(150), PATIENCE);
    pass(FK_SECONDS(2));
    assert_int_equal(the.loop->registry.count, 0);
    assert_true(fk_loop_now(the.loop) - the.loop->last_task >= FK_SECONDS(1));
}

#define SENTINEL_TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SENTINEL_TEST(no_more_than_32_are_asked),
        SENTINEL_TEST(one_that_has_left_is_forgotten_after_a_minute),
        SENTINEL_TEST(none_is_forgotten_while_all_are_down),
        SENTINEL_TEST(an_old_primary_has_500_ms_to_answer),
        SENTINEL_TEST(a_reconnection_waits_for_the_sentinels),
        SENTINEL_TEST(a_reconnection_waits_no_longer_than_300_ms),
        SENTINEL_TEST(a_subscription_that_a_firewall_drops_is_renewed),
        SENTINEL_TEST(each_one_behind_a_load_balancer_is_subscribed_to),
        SENTINEL_TEST(a_promoted_replica_is_kept_through_a_lost_connection),
        SENTINEL_TEST(the_shortest_timeout_limits_the_wait_for_a_promotion),
        SENTINEL_TEST(a_refusal_is_reported_before_a_lost_connection),
        SENTINEL_TEST(the_last_primary_is_used_unless_all_lack_the_name),
        SENTINEL_TEST(a_lost_ones_answer_counts_until_another_takes_it_back),
        SENTINEL_TEST(one_that_restarts_with_an_old_configuration_is_not_believed),
        SENTINEL_TEST(an_open_client_lets_the_loop_shut_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
