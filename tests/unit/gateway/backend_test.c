/* The backend and its health probe, on one scripted Redis. */
#include "tests/unit/gateway/scripted_redis.h"

static void replies_come_in_the_order_of_the_commands(void **state)
{
    (void)state;
    open_backend();
    assert_non_null(the.backend.table);
    send_commands("SET k v\nGET k");
    struct peer *peer = expect_command("SET k v");
    assert_ptr_equal(expect_command("GET k"), peer);
    expect_no_result();
    reply(peer, "+OK\r\n");
    reply(peer, "$1\r\nv\r\n");
    expect_result(0, "+OK\r\n");
    expect_result(0, "$1\r\nv\r\n");
}

static void command_on_a_lost_link_is_not_sent_again(void **state)
{
    (void)state;
    open_backend();
    send_commands("INCR k");
    disconnect(expect_command("INCR k"));
    expect_result(-ECONNRESET, "");
    assert_string_equal(backend_health(&the.backend), "Redis is unreachable");
    pass(FK_SECONDS(1));
    assert_null(backend_health(&the.backend));
    expect_no_command();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(replies_come_in_the_order_of_the_commands),
        SCRIPTED_TEST(command_on_a_lost_link_is_not_sent_again),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
