/* What a TCP peer sees of the ways in which a channel ends. */
#include "tests/support/allocation.h"
#include "tests/unit/net/fixture.h"

#include <fyke/transport.h>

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
    fk__accepted_drain_all(loop);
    fk__accepted_abort_all(loop);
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

/* As when a drain's deadline comes in the turn of the close, before the shutdown() is due. */
static void an_abort_just_after_a_close_loses_nothing_that_was_sent(void **state)
{
    (void)state;
    serve_over_tcp();
    fk_buf_clear(&received);
    size_t sent = 0;
    for (; sent < 1 << 20 && fk_queued_output(app()) == 0; sent += 4096) {
        fk_write_bytes(app(), pattern(sent, 4096));
        fk_flush(app());
    }
    while (fk_queued_output(app()) > 0) {
        peer_reads_up_to(4096);
        fk_loop_turn(loop, 0);
    }
    fk_close(app());
    fk_abort(app());
    TURN_UNTIL(!app());
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(sent);
    free_loop();
}

static void reply_close_and_abort(fk_ctx *ctx, fk_msg msg)
{
    fk_write(ctx, msg);
    fk_close(ctx);
    fk_abort(ctx);
}

static void an_abort_that_drops_the_last_reply_is_a_reset(void **state)
{
    (void)state;
    static const fk_handler aborter = { .on_read = reply_close_and_abort };

    serve_over_tcp();
    assert_int_equal(fk_pipeline_add_last(app(), (fk_stage){ .handler = &aborter }), 0);
    peer_sends("the second half");
    assert_int_equal(ending(), ECONNRESET);
    free_loop();
}

enum { UNSENT = 100 * 1024 };

static const fk_handler movable = { .name = "movable",
                                    .on_added = remember,
                                    .on_save = fk_save_nothing };

/* Restores a channel over TCP, while the `nth` allocation fails. Returns whether there was one. */
static bool restore_over_tcp(fk_bytes saved, size_t nth)
{
    fk_address address;
    char text[FK_ADDRESS_TEXT_SIZE];
    int listening;

    assert_int_equal(fk_address_parse(&address, "127.0.0.1:0"), 0);
    assert_int_equal(fk__listener_bind(&address, &(fk_listener){ 0 }, &listening), 0);
    assert_int_equal(getsockname(listening, &address.any, &address.len), 0);
    close(peer);
    peer = dial(fk_address_format(&address, text));
    int fd;
    TURN_UNTIL((fd = accept4(listening, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    close(listening);

    fail_allocation(nth);
    int err = fk__socket_adopt(loop, fd, &listener_config, saved);
    bool has_failed = allocation_has_failed();
    fail_allocation(0);
    assert_int_equal(err, has_failed ? -ENOMEM : 0);
    return has_failed;
}

static void a_move_that_loses_unsent_output_is_a_reset(void **state)
{
    (void)state;
    static const fk_stage pipeline[] = { { .handler = &movable }, { 0 } };
    fk_buf saved = { 0 };
    size_t nth = 1;

    assert_int_equal(serve_pair(pipeline), 0);
    fk_write_bytes(app(), pattern(0, UNSENT));
    assert_int_equal(fk_channel_save(fk_pipeline_end(app()), pipeline, &saved), 0);
    for (; restore_over_tcp(fk_buf_bytes(&saved), nth); nth++)
        assert_int_equal(ending(), ECONNRESET);
    assert_true(nth > 3); /* the channel, the handler and the queue */
    TURN_UNTIL(peer_has(UNSENT));
    assert_received_pattern(UNSENT);
    fk_buf_clear(&saved);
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
        LOOP_TEST(an_abort_just_after_a_close_loses_nothing_that_was_sent),
        LOOP_TEST(an_abort_that_drops_the_last_reply_is_a_reset),
        LOOP_TEST(a_move_that_loses_unsent_output_is_a_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
