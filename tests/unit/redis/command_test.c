/* Commands in hiredis's format, against a real Redis. */
#include "tests/support/allocation.h"
#include "tests/unit/redis/server.h"

#include <hiredis/hiredis.h>

static void record_error(void *arg, int err, const redisReply *reply)
{
    assert_true(err ? !reply : !!reply);
    record(arg, err, reply && reply->type == REDIS_REPLY_ERROR ? fk_text(reply->str) : FK_LIT(""));
}

static void check_array(void *arg, int err, const redisReply *reply)
{
    assert_int_equal(err, 0);
    assert_int_equal(reply->elements, 3);
    assert_string_equal(reply->element[0]->str, "a b\r\nPING");
    assert_int_equal(reply->element[1]->len, 3);
    assert_memory_equal(reply->element[1]->str, "x\0y", 3);
    assert_int_equal(reply->element[2]->type, REDIS_REPLY_NIL);
    record_error(arg, err, reply);
}

static void each_placeholder_is_one_argument(void **state)
{
    (void)state;
    start_server_and_client();
    assert_int_equal(fk_redis_command(the.redis, record_error, NULL, "MSET k%d %s k2 %b", 1,
                                      "a b\r\nPING", "x\0y", (size_t)3),
                     0);
    assert_int_equal(fk_redis_command(the.redis, check_array, NULL, "MGET k1 k2 k3"), 0);
    assert_int_equal(fk_redis_command(the.redis, record_error, NULL, "INCR k1"), 0);
    expect_reply("");
    expect_reply("");
    expect_reply("ERR value is not an integer or out of range");
}

static void bad_or_empty_command_is_refused(void **state)
{
    (void)state;
    open_client("", 0, PATIENCE);
    assert_int_equal(fk_redis_command(the.redis, record_error, NULL, "GET %y"), -EINVAL);
    assert_int_equal(fk_redis_command(the.redis, record_error, NULL, " "), -EINVAL);
    assert_int_equal(fk_redis_send(the.redis, record, NULL, FK_LIT("PING\r\n"), 0), -EINVAL);
    assert_int_equal(fk_redis_command(the.redis, record_error, NULL, "PING"), 0);
    expect_failure(-ENOTCONN);
}

static void deep_reply_harms_no_other_call(void **state)
{
    const char *script = "local t = 1 for i = 1, 40 do t = {t} end return t";

    (void)state;
    start_server_and_client();
    assert_int_equal(fk_redis_command(the.redis, record_error, NULL, "EVAL %s 0", script), 0);
    call("PING");
    expect_result(HIREDIS_MAJOR == 0 ? -EPROTO : 0, "");
    expect_reply("+PONG\r\n");
}

static void check_long_string(void *arg, int err, const redisReply *reply)
{
    assert_true(err ? allocation_has_failed() : reply->len == 100000);
    record_error(arg, err, reply);
}

static void call_from_the_loop(void *arg)
{
    int err = fk_redis_command(the.redis, check_long_string, NULL, "GET long");
    if (err)
        check_long_string(arg, err, NULL);
}

static void open_and_call(void *url)
{
    fk_redis_options options = { .url = url, .timeout = PATIENCE };
    fk_task task = { .run = call_from_the_loop };

    if (fk_redis_open(&the.redis, the.loop, &options) < 0) {
        assert_true(allocation_has_failed());
        return;
    }
    fk_task_queue(the.loop, &task);
    assert_int_not_equal(next_result()->err, -ETIMEDOUT);
    close_client();
    fk_loop_turn(the.loop, 0);
    assert_int_equal(the.recorded, the.checked);
}

static void call_gets_one_answer_whichever_allocation_fails(void **state)
{
    char url[128];

    (void)state;
    start_server_and_client();
    call("SETRANGE long 99999 x");
    expect_reply(":100000\r\n");
    close_client();
    fk_loop_turn(the.loop, 0);
    snprintf(url, sizeof url, "unix:%s", the.socket);
    fail_each_allocation(open_and_call, url);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(each_placeholder_is_one_argument),
        SERVER_TEST(bad_or_empty_command_is_refused),
        SERVER_TEST(deep_reply_harms_no_other_call),
        SERVER_TEST(call_gets_one_answer_whichever_allocation_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
