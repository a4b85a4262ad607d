/* Reading a socket: batches, their sizes, pauses and the end of input. */
#include "lib/net/receive_size.h"
#include "tests/support/log.h"
#include "tests/unit/net/fixture.h"

static size_t sizes[64];
static size_t reads;

static void measure(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    sizes[reads++ % 64] = FK_AS(fk_bytes, msg)->len;
}

static const fk_handler measurer = { .on_read = measure };

static void reads_grow_quickly_on_a_full_socket(void **state)
{
    (void)state;
    reads = 0;
    SERVE({ .handler = &measurer });
    assert_int_equal(write(peer, pattern(0, 110000).ptr, 110000), 110000);
    fk_loop_turn(loop, 0);
    assert_int_equal(reads, 4);
    assert_memory_equal(sizes, ((size_t[]){ 2048, 32768, 65536, 9648 }), 4 * sizeof(size_t));
    free_loop();
}

static size_t guess_after(fk__receive_size *size, size_t total, int times)
{
    while (times--)
        fk__receive_size_record(size, total);
    return fk__receive_size_guess(size);
}

static void reads_shrink_after_two_small_batches(void **state)
{
    (void)state;
    fk__receive_size size = { 0 };

    assert_int_equal(guess_after(&size, 2048, 1), 32768);
    assert_int_equal(guess_after(&size, 100, 1), 32768);
    assert_int_equal(guess_after(&size, 20000, 1), 32768);
    assert_int_equal(guess_after(&size, 100, 1), 16384);
    assert_int_equal(guess_after(&size, 100, 2), 8192);
    assert_int_equal(guess_after(&size, 1, 200), 2048);
    assert_int_equal(guess_after(&size, 1 << 20, 200), 65536);
    free_loop();
}

static void refill(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    (void)msg;
    reads++;
    while (write(peer, pattern(0, 65536).ptr, 65536) > 0)
        continue;
}

static void an_endless_sender_gets_sixteen_reads_a_turn(void **state)
{
    (void)state;
    reads = 0;
    SERVE({ .handler = &(fk_handler){ .on_read = refill } });
    assert_int_equal(write(peer, pattern(0, 65536).ptr, 65536), 65536);
    fk_loop_turn(loop, 0);
    assert_int_equal(reads, 16);
    free_loop();
}

static void a_paused_channel_sleeps_and_hears_only_of_a_hangup(void **state)
{
    (void)state;
    SERVE(NAMED("a", .on = "read", .act = fk_pause), APP);
    peer_sends("1");
    fk_loop_turn(loop, 0);
    peer_sends("2");
    TURN_UNTIL(loop_is_idle());
    assert_journal("a:read(1) a:complete");
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(*journal && loop_is_idle());
    assert_journal("a:event(hangup)");

    fk_resume(fk_pipeline_find(app(), "a"));
    TURN_UNTIL(*journal && loop_is_idle());
    assert_journal("a:read(2) a:complete");
    fk_resume(fk_pipeline_find(app(), "a"));
    TURN_UNTIL(!app());
    assert_journal("a:complete a:end a:close a:inactive a:removed");
    free_loop();
}

static void a_pause_ends_the_batch(void **state)
{
    (void)state;
    reads = 0;
    SERVE(NAMED("a", .on = "read", .act = fk_pause), { .handler = &measurer });
    assert_int_equal(write(peer, pattern(0, 10000).ptr, 10000), 10000);
    TURN_UNTIL(loop_is_idle());
    assert_int_equal(reads, 1);
    free_loop();
}

static size_t queued_at_read;

static void note_queue(fk_ctx *ctx, fk_msg msg)
{
    (void)msg;
    queued_at_read = fk_queued_output(ctx);
    reads++;
}

static void queued_output_is_tried_before_input_is_read(void **state)
{
    (void)state;
    reads = 0;
    SERVE(APP, { .handler = &(fk_handler){ .on_read = note_queue } });
    while (fk_queued_output(app()) == 0) {
        fk_write_bytes(app(), pattern(0, 1000));
        fk_flush(app());
    }
    peer_is_at_end();
    peer_sends("1");
    fk_loop_turn(loop, 0);
    assert_int_equal(reads, 1);
    assert_int_equal(queued_at_read, 0);
    free_loop();
}

static void ignore(fk_ctx *ctx)
{
    (void)ctx;
}

static void a_half_closed_channel_goes_idle_and_can_still_reply(void **state)
{
    (void)state;
    SERVE(PLAIN("a"), APP, { .handler = &(fk_handler){ .on_input_end = ignore } });
    peer_sends("ask");
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(strstr(journal, "end") && loop_is_idle());
    assert_journal("a:read(ask) a:complete a:complete a:event(hangup) a:end");

    fk_write_bytes(app(), FK_LIT("reply"));
    fk_end_output(app());
    TURN_UNTIL(peer_is_at_end() && !app());
    assert_bytes(fk_buf_bytes(&received), "reply");
    free_loop();
}

static void a_reset_is_an_error_and_then_the_end(void **state)
{
    (void)state;
    SERVE(PLAIN("a"), APP);
    fk_write_bytes(app(), FK_LIT("unread"));
    fk_loop_turn(loop, 0);
    close(peer);
    peer = -1;
    TURN_UNTIL(!app());
    assert_journal(
        "a:write(unread) a:complete a:event(hangup) a:error(ECONNRESET) a:inactive a:removed");
    free_loop();
}

static void count_close(void *closes)
{
    ++*(int *)closes;
}

static void an_adopted_channel_is_drained_once_and_its_close_reported_once(void **state)
{
    (void)state;
    int closes = 0;

    listener_config = (fk__listener_config){ .on_closed = count_close, .arg = &closes };
    SERVE(PLAIN("a"), APP);
    fk__accepted_drain_all(loop);
    fk__accepted_drain_all(loop);
    fk__accepted_abort_all(loop);
    TURN_UNTIL(!app());
    assert_journal("a:drain a:inactive a:removed");
    assert_int_equal(closes, 1);

    close(peer);
    assert_int_equal(serve_pair(FK_PIPELINE(NAMED("b", .add_error = -EPERM))), -EPERM);
    TURN_UNTIL(peer_is_at_end());
    assert_int_equal(closes, 2);
    free_loop();
}

static void block(fk_ctx *ctx)
{
    (void)ctx;
    usleep(300 * 1000);
}

static void a_handler_that_blocks_the_loop_is_named_in_the_log(void **state)
{
    (void)state;
    SERVE(PLAIN("a"), { .handler = &(fk_handler){ .name = "slow", .on_read_complete = block } });
    peer_sends("x");
    capture_log();
    fk_loop_turn(loop, 0);
    assert_non_null(strstr(captured_log(), "handler \"slow\" blocked the loop"));
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(reads_grow_quickly_on_a_full_socket),
        LOOP_TEST(reads_shrink_after_two_small_batches),
        LOOP_TEST(an_endless_sender_gets_sixteen_reads_a_turn),
        LOOP_TEST(a_paused_channel_sleeps_and_hears_only_of_a_hangup),
        LOOP_TEST(a_pause_ends_the_batch),
        LOOP_TEST(queued_output_is_tried_before_input_is_read),
        LOOP_TEST(a_half_closed_channel_goes_idle_and_can_still_reply),
        LOOP_TEST(a_reset_is_an_error_and_then_the_end),
        LOOP_TEST(an_adopted_channel_is_drained_once_and_its_close_reported_once),
        LOOP_TEST(a_handler_that_blocks_the_loop_is_named_in_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
