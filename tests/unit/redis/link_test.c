/* The client against a scripted server that is slow, wrong or rude. */
#include "tests/unit/redis/fixture.h"

#include <fyke/address.h>

#include <sys/ioctl.h>

#define PING "*1\r\n$4\r\nPING\r\n"
#define GET(key) "*2\r\n$3\r\nGET\r\n$1\r\n" key "\r\n"

static int listener, peer;

static void hang_up(void)
{
    if (peer >= 0)
        close(peer);
    peer = -1;
}

static int set_up_mock(void **state)
{
    fk_address address = { .local.sun_family = AF_UNIX };

    assert_int_equal(set_up(state), 0);
    memcpy(address.local.sun_path, the.socket, sizeof the.socket);
    peer = -1;
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(listener, &address.any, sizeof address.local), 0);
    return listen(listener, 16);
}

static int tear_down_mock(void **state)
{
    (void)state;
    hang_up();
    close(listener);
    return tear_down();
}

/* Lets time pass for the client alone, whose clock otherwise stands still. */
static void pass(fk_time time)
{
    fk__loop_advance(the.loop, time);
}

static void open_with_still_clock(const char *credentials, int database)
{
    the.loop->now = fk_clock_now();
    the.loop->manual_clock = true;
    open_client(credentials, database, FK_SECONDS(1));
}

static bool take_connection(void)
{
    hang_up();
    peer = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    return peer >= 0;
}

static int unread(void)
{
    int size;
    assert_int_equal(ioctl(peer, FIONREAD, &size), 0);
    return size;
}

static void hear(const char *expected)
{
    char heard[256] = "";

    TURN_UNTIL(unread() > 0);
    assert_true(read(peer, heard, sizeof heard - 1) > 0);
    assert_string_equal(heard, expected);
}

static void say(const char *text)
{
    assert_int_equal(write(peer, text, strlen(text)), strlen(text));
    pass(0);
}

static void shake_hands(void)
{
    assert_true(take_connection());
    hear(PING);
    say("+PONG\r\n");
}

static void connect_client(void)
{
    open_with_still_clock("", 0);
    shake_hands();
}

static void commands_wait_for_the_whole_handshake(void **state)
{
    (void)state;
    open_with_still_clock("u:p@", 2);
    call("GET a");
    assert_true(take_connection());
    hear("*3\r\n$4\r\nAUTH\r\n$1\r\nu\r\n$1\r\np\r\n");
    say("+OK\r\n");
    hear("*2\r\n$6\r\nSELECT\r\n$1\r\n2\r\n");
    say("+OK\r\n");
    hear(PING);
    say("-LOADING Redis is loading the dataset in memory\r\n");
    expect_problem("LOADING");
    assert_int_equal(unread(), 0);

    pass(FK_MS(50));
    hear(PING);
    assert_int_equal(the.ups, 0);
    say("+PONG\r\n");
    hear(GET("a"));
    assert_int_equal(the.ups, 1);
}

static void echoed_password_is_left_out_of_the_problem(void **state)
{
    (void)state;
    open_with_still_clock(":pw@", 0);
    assert_true(take_connection());
    hear("*2\r\n$4\r\nAUTH\r\n$2\r\npw\r\n");
    say("-ERR unknown command 'AUTH', with args beginning with: 'pw'\r\n");
    assert_string_equal(fk_redis_problem(the.redis), "ERR unknown command 'AUTH'");
}

static void check_nothing_is_written(void *arg)
{
    assert_int_equal(unread(), 0);
    call("GET c");
    (void)arg;
}

static void call_again(void *task, int err, fk_bytes reply)
{
    record(task, err, reply);
    call("GET b");
    fk_task_queue(the.loop, task);
}

static void link_is_written_once_at_the_end_of_a_turn(void **state)
{
    fk_task later = { .run = check_nothing_is_written };

    (void)state;
    connect_client();
    assert_int_equal(fk_redis_send(the.redis, call_again, &later, FK_LIT(GET("a")), 1), 0);
    hear(GET("a"));
    say(":1\r\n");
    hear(GET("b") GET("c"));
}

static void calls_time_out_in_order_and_late_replies_are_discarded(void **state)
{
    (void)state;
    connect_client();
    call("GET a\nGET b");
    hear(GET("a") GET("b"));
    say(":1\r\n$4\r\nla");
    expect_reply(":1\r\n");
    pass(FK_MS(500));
    call("GET c");
    pass(FK_MS(499));
    assert_int_equal(the.recorded, 1);

    pass(FK_MS(1));
    expect_failure(-ETIMEDOUT);
    call("GET d");
    pass(FK_MS(499));
    assert_int_equal(the.recorded, 2);
    pass(FK_MS(1));
    expect_failure(-ETIMEDOUT);

    hear(GET("c") GET("d"));
    say("te\r\n:3\r\n:4\r\n");
    expect_reply(":4\r\n");
    assert_int_equal(the.downs, 0);
}

static void call_that_timed_out_unsent_is_never_sent(void **state)
{
    (void)state;
    open_with_still_clock("", 0);
    call("GET a");
    pass(FK_SECONDS(1));
    expect_failure(-ETIMEDOUT);
    call("GET b");
    shake_hands();
    hear(GET("b"));
    say(":2\r\n");
    expect_reply(":2\r\n");
}

static void silent_link_is_dropped_but_an_idle_one_is_kept(void **state)
{
    (void)state;
    connect_client();
    pass(FK_SECONDS(100));
    call("GET a");
    hear(GET("a"));
    pass(FK_MS(2999));
    expect_failure(-ETIMEDOUT);
    assert_int_equal(the.downs, 0);

    pass(FK_MS(1));
    assert_int_equal(the.downs, 1);
    expect_problem("does not answer");
    call("GET b");
    pass(0);
    shake_hands();
    hear(GET("b"));
    say(":2\r\n");
    expect_reply(":2\r\n");
}

static void command_that_may_have_run_is_not_sent_again(void **state)
{
    (void)state;
    connect_client();
    call("GET a");
    hear(GET("a"));
    say("$10\r\nhalf");
    hang_up();
    call("GET b");
    expect_failure(-ECONNRESET);

    pass(FK_MS(50));
    shake_hands();
    hear(GET("b"));
    say(":2\r\n");
    expect_reply(":2\r\n");
}

static void garbage_drops_the_link(void **state)
{
    (void)state;
    connect_client();
    call("GET a\nGET b");
    hear(GET("a") GET("b"));
    say(":1\r\nHTTP/1.1 400 Bad Request\r\n");
    expect_reply(":1\r\n");
    expect_failure(-ECONNRESET);
    expect_problem("does not speak");
}

static void unsolicited_reply_drops_the_link_and_reaches_no_call(void **state)
{
    fk_task later = { .run = check_nothing_is_written };

    (void)state;
    connect_client();
    assert_int_equal(fk_redis_send(the.redis, call_again, &later, FK_LIT(GET("a")), 1), 0);
    hear(GET("a"));
    say(":1\r\n:2\r\n");
    expect_reply(":1\r\n");
    expect_problem("nobody asked");
    assert_int_equal(the.recorded, 1);

    close_client();
    connect_client();
    say("-ERR shutting down\r\n");
    expect_problem("ERR shutting down");
    assert_int_equal(the.downs, 2);
}

static void refuse_attempt_after(fk_time delay)
{
    pass(delay - 1);
    assert_false(take_connection());
    pass(1);
    assert_true(take_connection());
    hear(PING);
    say("-ERR max number of clients reached\r\n");
}

static void attempts_back_off_until_a_call_pulls_one_forward(void **state)
{
    static const int delays[] = { 50, 100, 200, 400, 800, 1600, 2000, 2000 };

    (void)state;
    connect_client();
    hang_up();
    pass(0);
    for (size_t i = 0; i < sizeof delays / sizeof *delays; i++)
        refuse_attempt_after(FK_MS(delays[i]));

    for (int i = 0; i < 3; i++) {
        call("GET a");
        refuse_attempt_after(FK_MS(50));
        expect_failure(-ENOTCONN);
        expect_problem("max number of clients");
    }
}

#define MOCK_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_mock, tear_down_mock)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(commands_wait_for_the_whole_handshake),
        MOCK_TEST(echoed_password_is_left_out_of_the_problem),
        MOCK_TEST(link_is_written_once_at_the_end_of_a_turn),
        MOCK_TEST(calls_time_out_in_order_and_late_replies_are_discarded),
        MOCK_TEST(call_that_timed_out_unsent_is_never_sent),
        MOCK_TEST(silent_link_is_dropped_but_an_idle_one_is_kept),
        MOCK_TEST(command_that_may_have_run_is_not_sent_again),
        MOCK_TEST(garbage_drops_the_link),
        MOCK_TEST(unsolicited_reply_drops_the_link_and_reaches_no_call),
        MOCK_TEST(attempts_back_off_until_a_call_pulls_one_forward),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
