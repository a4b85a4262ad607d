/* The client against a real Redis. */
#include "tests/unit/redis/server.h"

static void replies_come_in_the_order_of_the_calls(void **state)
{
    (void)state;
    start_server_and_client();
    call("SET a 1\nINCR a\nGET b");
    call("LPUSH a x");
    call("MGET a b");
    assert_int_equal(the.recorded, 0);

    expect_reply("+OK\r\n");
    expect_reply(":2\r\n");
    expect_reply("$-1\r\n");
    assert_memory_equal(next_result()->text, "-WRONGTYPE", 10);
    expect_reply("*2\r\n$1\r\n2\r\n$-1\r\n");
    assert_int_equal(the.ups, 1);
}

static void count_up(void *arg, int err, fk_bytes reply)
{
    (void)arg;
    assert_int_equal(err, 0);
    assert_int_equal(fk_resp_next(&reply).number, ++the.recorded);
}

static void calls_beyond_the_high_water_mark_keep_their_order(void **state)
{
    enum { CALLS = 50000 };

    (void)state;
    start_server_and_client();
    for (int i = 0; i < CALLS; i++)
        call_with(count_up, "INCR counter");
    TURN_UNTIL(the.recorded == CALLS);
}

static void compare(void *expected, int err, fk_bytes reply)
{
    assert_true(fk_equal(fk_resp_next(&reply).text, *(fk_bytes *)expected));
    record(NULL, err, reply);
}

static void large_binary_value_comes_back_intact(void **state)
{
    static char value[3 << 20];
    uint64_t seed = 1;
    fk_bytes set[] = { FK_LIT("SET"), FK_LIT("k"), fk_view(value, sizeof value) };
    fk_buf command = { 0 };

    (void)state;
    for (size_t i = 0; i < sizeof value; i++)
        value[i] = (char)random_next(&seed);
    start_server_and_client();
    fk_resp_put_command(&command, set, 3);
    assert_int_equal(fk_redis_send(the.redis, record, NULL, fk_buf_bytes(&command), 1), 0);
    fk_buf_clear(&command);
    assert_int_equal(fk_redis_send(the.redis, compare, &set[2], FK_LIT("GET k\r\n"), 1), 0);

    expect_reply("+OK\r\n");
    expect_reply("");
}

static void large_call_adds_nothing_to_an_open_transaction(void **state)
{
    static char value[3 << 20];
    fk_bytes set[] = { FK_LIT("SET"), FK_LIT("k"), fk_view(value, sizeof value) };
    fk_buf command = { 0 };

    (void)state;
    start_server_and_client();
    call("MULTI");
    fk_resp_put_command(&command, set, 3);
    assert_int_equal(fk_redis_send(the.redis, record, NULL, fk_buf_bytes(&command), 1), 0);
    fk_buf_clear(&command);
    call("EXEC");

    expect_reply("+OK\r\n");
    expect_reply("+QUEUED\r\n");
    expect_reply("*1\r\n+OK\r\n");
}

static void reply_too_large_for_memory_fails_only_its_call(void **state)
{
    (void)state;
    start_server_and_client();
    call("SETRANGE huge 39999999 x\nSETRANGE part 7999999 x");
    call("GET huge\nECHO a");
    call("MGET part part part part part");
    call("GET part");

    expect_reply(":40000000\r\n");
    expect_reply(":8000000\r\n");
    expect_failure(-ENOMEM);
    expect_reply("$1\r\na\r\n");
    expect_failure(-ENOMEM);
    assert_int_equal(next_result()->len, strlen("$8000000\r\n\r\n") + 8000000);
    assert_int_equal(the.downs, 0);
}

static void send_too_much(void *arg, int err, fk_bytes reply)
{
    static char command[BUDGET];

    assert_int_equal(fk_redis_send(the.redis, record, NULL, fk_view(command, BUDGET), 1), -ENOMEM);
    record(arg, err, reply);
}

static void command_too_large_for_memory_fails_only_its_call(void **state)
{
    (void)state;
    start_server_and_client();
    call_with(send_too_much, "PING");
    expect_reply("+PONG\r\n");
    call("PING");
    expect_reply("+PONG\r\n");
    assert_int_equal(the.downs, 0);
}

static void password_and_database_are_used_on_every_connection(void **state)
{
    (void)state;
    start_server("--requirepass", "p@ss/%");
    open_client(":p%40ss%2F%25@", 3, PATIENCE);
    for (int connection = 1; connection <= 2; connection++) {
        call("SET k v\nMOVE k 3\nQUIT");
        expect_reply("+OK\r\n");
        expect_reply("-ERR source and destination objects are the same\r\n");
        expect_reply("+OK\r\n");
        TURN_UNTIL(the.downs == connection);
    }
}

static void user_who_may_not_ping_is_served(void **state)
{
    (void)state;
    start_server_and_client();
    call("ACL SETUSER ann on >secret +acl|whoami");
    expect_reply("+OK\r\n");
    close_client();

    open_client("ann:secret@", 0, PATIENCE);
    call("ACL WHOAMI");
    expect_reply("$3\r\nann\r\n");
}

static void expect_refusal(const char *credentials, int database, const char *problem)
{
    open_client(credentials, database, PATIENCE);
    call("PING");
    expect_failure(-ENOTCONN);
    expect_problem(problem);
    assert_null(strstr(fk_redis_problem(the.redis), "hunter"));
    assert_int_equal(the.ups, 0);
    close_client();
}

static void refused_handshake_names_the_cause_and_not_the_password(void **state)
{
    (void)state;
    start_server("--requirepass", "hunter2");
    expect_refusal("", 0, "wants a password");
    expect_refusal(":hunter3@", 0, "WRONGPASS");
    expect_refusal(":hunter2@", 99, "DB index is out of range");
}

static void restarted_server_serves_the_very_next_call(void **state)
{
    (void)state;
    open_client("", 0, PATIENCE);
    for (int round = 1; round <= 3; round++) {
        start_server(NULL, NULL);
        call("INCR n");
        expect_reply(":1\r\n");

        kill_server();
        TURN_UNTIL(the.downs == round);
        call("INCR n");
        expect_failure(-ENOTCONN);
        expect_problem("refused");
    }
}

static void close_and_record(void *arg, int err, fk_bytes reply)
{
    record(arg, err, reply);
    if (err == -ECANCELED)
        assert_int_equal(fk_redis_send(the.redis, record, NULL, FK_LIT("PING\r\n"), 1), -ECANCELED);
    else
        close_client();
}

static void callback_may_close_the_client(void **state)
{
    (void)state;
    for (int running = 0; running <= 1; running++) {
        if (running)
            start_server(NULL, NULL);
        open_client("", 0, PATIENCE);
        call_with(close_and_record, "PING\nPING");
        call("PING");
        expect_result(running ? 0 : -ENOTCONN, running ? "+PONG\r\n" : "");
        expect_failure(-ECANCELED);
        expect_failure(-ECANCELED);
        assert_int_equal(the.recorded, the.checked);
    }
}

static void open_client_lets_the_loop_shut_down(void **state)
{
    (void)state;
    start_server_and_client();
    TURN_UNTIL(the.ups == 1);
    fk_loop_shutdown(the.loop, FK_MS(150), PATIENCE);
    fk_loop_run(the.loop);
    assert_int_equal(the.ups, 1);
    assert_int_equal(the.downs, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(replies_come_in_the_order_of_the_calls),
        SERVER_TEST(calls_beyond_the_high_water_mark_keep_their_order),
        SERVER_TEST(large_binary_value_comes_back_intact),
        SERVER_TEST(large_call_adds_nothing_to_an_open_transaction),
        SERVER_TEST(reply_too_large_for_memory_fails_only_its_call),
        SERVER_TEST(command_too_large_for_memory_fails_only_its_call),
        SERVER_TEST(password_and_database_are_used_on_every_connection),
        SERVER_TEST(user_who_may_not_ping_is_served),
        SERVER_TEST(refused_handshake_names_the_cause_and_not_the_password),
        SERVER_TEST(restarted_server_serves_the_very_next_call),
        SERVER_TEST(callback_may_close_the_client),
        SERVER_TEST(open_client_lets_the_loop_shut_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
