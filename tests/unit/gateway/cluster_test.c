/* A backend on a scripted cluster of two masters: fan-outs, redirects and failures. */
#include "tests/unit/gateway/scripted_redis.h"

/* The key "b" is in slot 3300, on `left`, and "a" is in slot 15495, on `right`. */
static struct server *left, *right;
static char slots[256];

static void open_cluster(void)
{
    left = add_server();
    right = add_server();
    snprintf(slots, sizeof slots,
             "*2\r\n*3\r\n:0\r\n:8191\r\n*2\r\n+127.0.0.1\r\n:%d\r\n"
             "*3\r\n:8192\r\n:16383\r\n*2\r\n+127.0.0.1\r\n:%d\r\n",
             left->port, right->port);
    for (size_t i = 0; i < the.server_count; i++) {
        set_canned_reply(&the.servers[i], "HELLO", HELLO_CLUSTER);
        set_canned_reply(&the.servers[i], "CLUSTER SLOTS", slots);
        set_canned_reply(&the.servers[i], "CLUSTER INFO", "$18\r\ncluster_state:ok\r\n\r\n");
    }
    open_backend();
    assert_true(the.backend.is_sharded);
}

static void answer(struct server *server, const char *command, const char *value)
{
    struct peer *peer = expect_command(command);

    assert_ptr_equal(peer->server, server);
    reply(peer, value);
}

/* Lent until the next call. */
static const char *redirect(const char *code, const struct server *to)
{
    static char text[64];

    snprintf(text, sizeof text, "-%s 3300 127.0.0.1:%d\r\n", code, to->port);
    return text;
}

/* Moves the clock until a condition holds. */
#define PASS_UNTIL(condition) RUN_UNTIL((condition) || (pass(FK_MS(50)), false))

static void keys_go_to_their_masters_and_replies_keep_their_order(void **state)
{
    (void)state;
    open_cluster();
    RUN_UNTIL(the.peers[0].fd == -1); /* the seed's link */
    send_commands("MGET a b");
    answer(left, "MGET b", "*1\r\n+B\r\n");
    expect_no_result();
    answer(right, "MGET a", "*1\r\n+A\r\n");
    expect_result(0, "*2\r\n+A\r\n+B\r\n");
}

static void moved_corrects_the_map(void **state)
{
    (void)state;
    open_cluster();
    send_commands("GET b");
    answer(left, "GET b", redirect("MOVED", right));
    answer(right, "GET b", ":1\r\n");
    expect_result(0, ":1\r\n");
    send_commands("GET b");
    answer(right, "GET b", ":2\r\n");
    expect_result(0, ":2\r\n");
}

static void ask_holds_for_one_command(void **state)
{
    (void)state;
    open_cluster();
    send_commands("GET b");
    answer(left, "GET b", redirect("ASK", right));
    answer(right, "ASKING", "+OK\r\n");
    answer(right, "GET b", ":1\r\n");
    expect_result(0, ":1\r\n");
    send_commands("GET b");
    answer(left, "GET b", ":2\r\n");
    expect_result(0, ":2\r\n");
}

static void rejected_transaction_of_a_slot_goes_one_at_a_time(void **state)
{
    (void)state;
    open_cluster();
    send_commands("INCR b\nGET b");
    answer(left, "MULTI", "+OK\r\n");
    answer(left, "INCR b", "-TRYAGAIN later\r\n");
    answer(left, "GET b", "+QUEUED\r\n");
    answer(left, "EXEC", "-EXECABORT no\r\n");

    struct peer *peer = expect_command("INCR b");
    expect_no_command();
    disconnect(peer);
    expect_result(-ECONNRESET, "");
    expect_result(-EAGAIN, "");
}

static void reply_to_exec_that_lacks_a_command_fails_them_all(void **state)
{
    (void)state;
    open_cluster();
    send_commands("INCR b\nGET b");
    answer(left, "MULTI", "+OK\r\n");
    answer(left, "INCR b", "+QUEUED\r\n");
    answer(left, "GET b", "+QUEUED\r\n");
    answer(left, "EXEC", "*1\r\n:1\r\n");
    expect_result(-EBADMSG, "");
    expect_result(-EBADMSG, "");
}

static void tryagain_is_retried_until_the_timeout(void **state)
{
    (void)state;
    open_cluster();
    set_canned_reply(left, "GET b", "-TRYAGAIN later\r\n");
    fk_time start = fk_loop_now(the.loop);
    send_commands("GET b");
    PASS_UNTIL(the.recorded > 0);
    expect_result(-EBUSY, "");
    assert_true(fk_loop_now(the.loop) - start >= REDIS_TIMEOUT);
}

static void command_for_all_keys_fails_while_a_slot_migrates(void **state)
{
    (void)state;
    open_cluster();
    set_canned_reply(left, "KEYS *", "*1\r\n+b\r\n");
    set_canned_reply(right, "KEYS *", "*1\r\n+a\r\n");
    set_canned_reply(right, "CLUSTER NODES", "$34\r\ni a myself,m - 0 0 1 c 8192-16383\n\r\n");
    set_canned_reply(left, "CLUSTER NODES", "$30\r\ni a myself,m - 0 0 1 c 0-8191\n\r\n");
    send_commands("KEYS *");
    expect_result(0, "*2\r\n+b\r\n+a\r\n");

    set_canned_reply(left, "CLUSTER NODES", "$38\r\ni a myself,m - 0 0 1 c 0-8191 [7->-j]\n\r\n");
    send_commands("KEYS *");
    expect_result(-ESTALE, "");
}

static void cluster_without_a_master_is_healthy_until_the_rest_is_down(void **state)
{
    (void)state;
    open_cluster();
    stop_server(right);
    PASS_UNTIL(backend_count_links(&the.backend, false) == 1);
    pass(FK_SECONDS(2));
    assert_null(backend_unhealthy_reason(&the.backend));

    set_canned_reply(left, "CLUSTER INFO", "$20\r\ncluster_state:fail\r\n\r\n");
    PASS_UNTIL(backend_unhealthy_reason(&the.backend));
    assert_string_equal(backend_unhealthy_reason(&the.backend),
                        "the cluster is down (CLUSTERDOWN)");

    set_canned_reply(left, "CLUSTER INFO", "$18\r\ncluster_state:ok\r\n\r\n");
    PASS_UNTIL(!backend_unhealthy_reason(&the.backend));
}

static void new_backend_finds_the_cluster_without_its_seed(void **state)
{
    (void)state;
    open_cluster();
    close_backend();
    stop_server(&the.servers[0]);
    open_backend();
    RUN_UNTIL(the.backend.table);
    send_commands("GET a");
    answer(right, "GET a", ":1\r\n");
    expect_result(0, ":1\r\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(keys_go_to_their_masters_and_replies_keep_their_order),
        SCRIPTED_TEST(moved_corrects_the_map),
        SCRIPTED_TEST(ask_holds_for_one_command),
        SCRIPTED_TEST(rejected_transaction_of_a_slot_goes_one_at_a_time),
        SCRIPTED_TEST(reply_to_exec_that_lacks_a_command_fails_them_all),
        SCRIPTED_TEST(tryagain_is_retried_until_the_timeout),
        SCRIPTED_TEST(command_for_all_keys_fails_while_a_slot_migrates),
        SCRIPTED_TEST(cluster_without_a_master_is_healthy_until_the_rest_is_down),
        SCRIPTED_TEST(new_backend_finds_the_cluster_without_its_seed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
