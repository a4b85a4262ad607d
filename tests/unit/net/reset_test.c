/* What a TCP peer sees of the ways in which a channel ends. */
#include "tests/unit/net/fixture.h"

static void serve_over_tcp(void)
{
    static const fk_stage pipeline[] = { APP, { .handler = NULL } };
    static const fk_listener listener = { .address = "127.0.0.1:0", .pipeline = pipeline };
    fk_ref listening;

    assert_int_equal(fk_listen(loop, &listener, &listening), 0);
    peer = dial(address_of(listening));
    TURN_UNTIL(app());
    fk_write_bytes(app(), FK_LIT("the first half"));
    TURN_UNTIL(peer_has(strlen("the first half")));
}

/* 0 for a clean end, or the peer's errno. */
static int ending(void)
{
    char byte;
    ssize_t count;
    int error;

    TURN_UNTIL((count = read(peer, &byte, 1), error = errno, count == 0 || error != EAGAIN));
    return count == 0 ? 0 : error;
}

static void an_abort_is_a_reset(void **state)
{
    (void)state;
    serve_over_tcp();
    fk_abort(app());
    assert_int_equal(ending(), ECONNRESET);
    free_loop();
}

static void a_failure_is_a_reset(void **state)
{
    (void)state;
    serve_over_tcp();
    fk_fail(app(), -ETIMEDOUT);
    assert_int_equal(ending(), ECONNRESET);
    free_loop();
}

static void the_deadline_of_a_drain_is_a_reset(void **state)
{
    (void)state;
    serve_over_tcp();
    fk__socket_drain_all(loop);
    fk__socket_abort_all(loop);
    assert_int_equal(ending(), ECONNRESET);
    free_loop();
}

static void a_close_is_a_clean_end(void **state)
{
    (void)state;
    serve_over_tcp();
    fk_close(app());
    assert_int_equal(ending(), 0);
    free_loop();
}

static void an_abort_after_the_end_of_the_output_loses_none_of_it(void **state)
{
    (void)state;
    serve_over_tcp();
    fk_buf_clear(&received);
    fk_write_bytes(app(), pattern(0, 1 << 20));
    fk_end_output(app());
    TURN_UNTIL(fk_queued_output(app()) == 0 || peer_reads_up_to(4096));
    fk_abort(app());
    TURN_UNTIL(!app());
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(1 << 20);
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(an_abort_is_a_reset),
        LOOP_TEST(a_failure_is_a_reset),
        LOOP_TEST(the_deadline_of_a_drain_is_a_reset),
        LOOP_TEST(a_close_is_a_clean_end),
        LOOP_TEST(an_abort_after_the_end_of_the_output_loses_none_of_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
