/* Blocking calls and their pool of links, on a scripted Redis. */
#include "tests/unit/gateway/scripted_redis.h"
#include "worker/gateway/redis/blocking.h"

#define NOTHING "*-1\r\n"
#define ELEMENT "*2\r\n+k\r\n+v\r\n"

static struct link_pool pool;
static struct blocking_call *calls[4];

static void open_pool(int limit)
{
    set_canned_reply(&the.servers[0], "CLIENT ID", ":7\r\n");
    open_backend();
    pool = (struct link_pool){ .backend = &the.backend,
                               .limit = limit,
                               .tokens = 2,
                               .max_held = SIZE_MAX,
                               .grace = FK_SECONDS(1) };
}

/* An error is recorded as its kind and its text. */
static void on_done(void *arg, const struct error *error, fk_bytes value)
{
    record_result(NULL, error ? (int)error->kind : 0, error ? fk_text(error->text) : value);
    blocking_call_free(*(struct blocking_call **)arg);
}

static struct blocking_call *start(size_t index, const char *line, const char *token)
{
    fk_buf command = { 0 };

    put_commands(&command, line);
    calls[index] =
        blocking_call_start(&pool, &(struct blocking_options){ .command = fk_buf_bytes(&command),
                                                               .owner = token,
                                                               .done = on_done,
                                                               .arg = &calls[index] });
    fk_buf_clear(&command);
    return calls[index];
}

static void unblock(struct peer *blocked, const char *value)
{
    reply(expect_command("CLIENT UNBLOCK 7"), ":1\r\n");
    reply(blocked, value);
}

static void link_is_reused_and_closes_when_it_stays_idle(void **state)
{
    struct peer *peers[2];

    (void)state;
    open_pool(2);
    for (size_t i = 0; i < 2; i++) {
        start(0, "BLPOP k 0", NULL);
        peers[i] = expect_command("BLPOP k 0");
        reply(peers[i], ELEMENT);
        expect_result(0, ELEMENT);
    }
    assert_ptr_equal(peers[0], peers[1]);
    assert_int_equal(count_open_connections(), 2);
    pass(FK_SECONDS(10));
    assert_int_equal(count_open_connections(), 1);
}

static void full_pool_still_serves_a_token_that_has_no_link(void **state)
{
    static const char greedy[] = "greedy", modest[] = "modest";

    (void)state;
    open_pool(2);
    for (size_t i = 0; i < 2; i++) {
        start(i, "BLPOP k 0", greedy);
        expect_command("BLPOP k 0");
    }
    start(2, "BLPOP k 0", greedy);
    expect_result(ERROR_UNAVAILABLE,
                  "this worker has 2 commands blocking already; see --max-blocking");
    start(2, "BLPOP other 0", modest);
    expect_command("BLPOP other 0");
    for (size_t i = 0; i < 3; i++)
        blocking_call_free(calls[i]);
    assert_int_equal(count_open_connections(), 1);
}

static void suspended_call_blocks_again_for_the_time_that_is_left(void **state)
{
    fk_bytes command;
    fk_time until;

    (void)state;
    open_pool(2);
    struct blocking_call *call = start(0, "BLPOP k 10", NULL);
    struct peer *blocked = expect_command("BLPOP k 10");
    pass(FK_SECONDS(3));
    assert_int_equal(blocking_call_suspend(call, &command, &until), -EAGAIN);
    unblock(blocked, NOTHING);
    assert_int_equal(blocking_call_suspend(call, &command, &until), 0);
    assert_int_equal(until - fk_loop_now(the.loop), FK_SECONDS(7));

    pass(FK_SECONDS(1));
    reply(expect_command("BLPOP k 6.000"), ELEMENT);
    expect_result(0, ELEMENT);
    link_pool_close_idle(&pool);
}

static void element_that_beats_the_unblocking_is_delivered(void **state)
{
    (void)state;
    open_pool(2);
    struct blocking_call *call = start(0, "BLPOP k 0", NULL);
    struct peer *blocked = expect_command("BLPOP k 0");
    assert_int_equal(blocking_call_suspend(call, &(fk_bytes){ 0 }, &(fk_time){ 0 }), -EAGAIN);
    unblock(blocked, ELEMENT);
    expect_result(0, ELEMENT);
    assert_int_equal(blocked->fd, -1);
}

static void drain_ends_the_call_like_a_timeout_after_the_grace(void **state)
{
    (void)state;
    open_pool(2);
    blocking_call_drain(start(0, "BLPOP k 0", NULL));
    struct peer *blocked = expect_command("BLPOP k 0");
    pass(pool.grace - FK_MS(50));
    expect_no_command();
    pass(FK_MS(50));
    unblock(blocked, NOTHING);
    expect_result(0, NOTHING);
}

static void endless_call_is_renewed_so_that_pings_do_not_pile_up(void **state)
{
    (void)state;
    open_pool(2);
    start(0, "BLPOP k 0", NULL);
    for (int renewals = 0; renewals < 2; renewals++) {
        struct peer *blocked = expect_command("BLPOP k 0");
        fk__loop_advance(the.loop, FK_SECONDS(600));
        unblock(blocked, NOTHING);
        assert_int_equal(blocked->fd, -1);
        expect_no_result();
    }
    reply(expect_command("BLPOP k 0"), ELEMENT);
    expect_result(0, ELEMENT);
    link_pool_close_idle(&pool);
}

static void call_that_a_failover_unblocks_tries_a_new_link(void **state)
{
    (void)state;
    open_pool(2);
    start(0, "BLPOP k 0", NULL);
    struct peer *old = expect_command("BLPOP k 0");
    reply(old, "-UNBLOCKED force unblock from blocking operation\r\n");
    pass(FK_MS(200));
    struct peer *new = expect_command("BLPOP k 0");
    assert_ptr_not_equal(new, old);
    disconnect(new);
    expect_result(ERROR_UNAVAILABLE, "the link to Redis was lost; the command may have run");
}

static void unblocking_does_not_wait_for_a_connection_to_another_server(void **state)
{
    (void)state;
    open_pool(2);
    struct blocking_call *call = start(0, "BLPOP k 0", NULL);
    struct peer *blocked = expect_command("BLPOP k 0");
    send_commands("GET k");
    close_peer(expect_command("GET k"));
    fk_loop_turn(the.loop, FK_SECONDS(1));
    expect_result(-ECONNRESET, "");

    assert_int_equal(blocking_call_suspend(call, &(fk_bytes){ 0 }, &(fk_time){ 0 }), -EAGAIN);
    fk_loop_turn(the.loop, 0);
    disconnect(blocked);
    expect_result(ERROR_UNAVAILABLE, "the link to Redis was lost; the command may have run");
    pass(FK_SECONDS(1));
    assert_false(backend_is_reconnecting(&the.backend, the.backend.options.url));
    expect_no_command();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(link_is_reused_and_closes_when_it_stays_idle),
        SCRIPTED_TEST(full_pool_still_serves_a_token_that_has_no_link),
        SCRIPTED_TEST(suspended_call_blocks_again_for_the_time_that_is_left),
        SCRIPTED_TEST(element_that_beats_the_unblocking_is_delivered),
        SCRIPTED_TEST(drain_ends_the_call_like_a_timeout_after_the_grace),
        SCRIPTED_TEST(endless_call_is_renewed_so_that_pings_do_not_pile_up),
        SCRIPTED_TEST(call_that_a_failover_unblocks_tries_a_new_link),
        SCRIPTED_TEST(unblocking_does_not_wait_for_a_connection_to_another_server),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
