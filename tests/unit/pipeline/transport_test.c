/*
 * A transport that is written on the public header alone: a stream inside another channel, with a
 * send window, as HTTP/2 has.
 */
#include "tests/unit/pipeline/probe.h"

#include <fyke/migration.h>
#include <fyke/transport.h>

enum { HIGH_WATER = 4 };

struct stream {
    fk_buf input, output;
    fk_msg barrier; /* it comes after all the output */
    size_t window;
    bool input_ended;
};

static fk_ref stream_ref;

static void read_input(fk_ctx *ctx)
{
    struct stream *stream = fk_state(ctx);
    fk_bytes input = fk_buf_bytes(&stream->input);

    if (input.len && fk_channel_may_read(ctx)) {
        fk_fire_read(ctx, FK_MSG(fk_bytes, &input));
        fk_fire_read_complete(ctx);
        fk_buf_clear(&stream->input);
    }
    if (stream->input_ended && fk_channel_may_read(ctx)) {
        stream->input_ended = false;
        fk_fire_input_end(ctx);
    }
}

static size_t held_output(fk_ctx *ctx)
{
    return fk_buf_len(&((struct stream *)fk_state(ctx))->output);
}

static void on_wake(fk_ctx *ctx)
{
    fk_set_full(ctx, held_output(ctx) > HIGH_WATER);
    read_input(ctx);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct stream *stream = fk_state(ctx);

    if (!fk_is_open(ctx))
        return;
    if (msg.type == &fk_write_barrier_type)
        assert_int_equal(fk_msg_keep(&stream->barrier, msg), 0);
    else
        fk_buf_put(&stream->output, *FK_AS(fk_bytes, msg));
    fk_channel_flush_later(ctx);
    fk_set_full(ctx, held_output(ctx) > HIGH_WATER);
}

static void on_flush(fk_ctx *ctx)
{
    struct stream *stream = fk_state(ctx);
    size_t len = held_output(ctx) < stream->window ? held_output(ctx) : stream->window;

    if (fk_channel_has_ended(ctx))
        return;
    if (len) {
        fk_write_bytes(head(), fk_slice(fk_buf_bytes(&stream->output), 0, len));
        fk_buf_consume(&stream->output, len);
        stream->window -= len;
        fk_channel_wake(ctx);
    }
    if (held_output(ctx))
        return;
    if (stream->barrier.type)
        fk_channel_complete_write(ctx, stream->barrier, 0);
    fk_msg_drop(&stream->barrier);
    if (!fk_is_open(ctx))
        fk_abort(ctx);
}

static void on_close(fk_ctx *ctx)
{
    fk_channel_begin_close(ctx);
    fk_channel_flush_later(ctx);
}

static void on_removed(fk_ctx *ctx)
{
    struct stream *stream = fk_state(ctx);

    fk_buf_clear(&stream->input);
    fk_buf_clear(&stream->output);
    fk_msg_drop(&stream->barrier);
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    fk_buf_put(state, fk_buf_bytes(&((struct stream *)fk_state(ctx))->output));
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_buf_put(&((struct stream *)fk_state(ctx))->output, state);
    fk_set_full(ctx, state.len > HIGH_WATER);
    return 0;
}

static const fk_transport transport = {
    .handler = { .name = "stream",
                 .state_size = sizeof(struct stream),
                 .on_removed = on_removed,
                 .on_write = on_write,
                 .on_flush = on_flush,
                 .on_close = on_close,
                 .held_output = held_output,
                 .on_save = on_save,
                 .on_restore = on_restore },
    .on_wake = on_wake,
};

static fk_ctx *stream_head(void)
{
    return fk_ref_get(stream_ref);
}

static fk_ctx *app(void)
{
    return fk_pipeline_find(stream_head(), "a");
}

static void new_stream(const fk_stage *pipeline)
{
    fk_ctx *ctx;

    assert_int_equal(fk_channel_new(&ctx, fk_loop_of(head()), &transport, NULL), 0);
    stream_ref = fk_ref_of(ctx);
    assert_int_equal(fk_channel_add(ctx, pipeline), 0);
}

static void open_stream(const fk_stage *pipeline)
{
    open_channel(NULL);
    new_stream(pipeline);
    fk_channel_activate(stream_head());
    assert_journal("a:added a:active");
}

static void receive(const char *text, bool is_last)
{
    struct stream *stream = fk_state(stream_head());

    fk_buf_put(&stream->input, fk_text(text));
    stream->input_ended = is_last;
    if (is_last)
        fk_channel_hang_up(stream_head());
    read_input(stream_head());
    run_due();
}

static void open_window(size_t size)
{
    ((struct stream *)fk_state(stream_head()))->window += size;
    fk_channel_flush_later(stream_head());
    run_due();
}

static void a_pause_holds_input_back_but_not_a_hangup(void **state)
{
    (void)state;
    open_stream(FK_PIPELINE(PLAIN("a")));
    receive("one", false);
    assert_journal("a:read(one) a:complete");

    fk_pause(app());
    receive("two", true);
    assert_journal("a:event(hangup)");
    assert_true(fk_peer_has_hung_up(app()));
    fk_resume(app());
    assert_false(fk_channel_may_read(stream_head()));
    run_due();
    assert_journal("a:read(two) a:complete a:end a:close a:inactive a:removed");
    assert_null(stream_head());
    free_channel();
}

static void output_pushes_back_and_completes_futures(void **state)
{
    (void)state;
    int written;

    open_stream(FK_PIPELINE(PLAIN("a")));
    fk_write_bytes(app(), FK_LIT("abcdefgh"));
    await(fk_when_written(app()), &written);
    assert_journal("a:unwritable");
    assert_int_equal(fk_queued_output(app()), 8);

    open_window(5);
    assert_journal("a:writable");
    assert_bytes(fk_embedded_output(channel), "abcde");
    assert_int_equal(written, PENDING);
    open_window(5);
    assert_int_equal(written, 0);
    free_channel();
}

static void an_unhandled_error_closes_after_the_output(void **state)
{
    (void)state;
    open_stream(FK_PIPELINE(PLAIN("a")));
    fk_write_bytes(app(), FK_LIT("bye"));
    fk_fire_error(app(), -ECONNRESET);
    run_due();
    assert_journal("a:close");
    assert_true(!fk_is_open(app()) && fk_has_unhandled_error(app()));

    open_window(3);
    assert_bytes(fk_embedded_output(channel), "bye");
    assert_journal("a:inactive a:removed");
    assert_true(fk_is_open(head()));
    free_channel();
}

static void it_moves_with_its_output_and_stays_unwritable(void **state)
{
    (void)state;
    fk_handler movable = probe_handler;
    movable.on_save = fk_save_nothing;
    const fk_stage *pipeline = FK_PIPELINE({ &movable, &(probe){ .name = "a" }, "a" });
    fk_buf saved = { 0 };

    open_stream(pipeline);
    fk_write_bytes(app(), FK_LIT("abcdefgh"));
    assert_int_equal(fk_channel_save(stream_head(), pipeline, &saved), 0);
    fk_channel_leave(stream_head());
    run_due();
    assert_journal("a:unwritable a:removed");

    new_stream(pipeline);
    assert_int_equal(fk_channel_restore(stream_head(), pipeline, fk_buf_bytes(&saved)), 0);
    run_due();
    assert_journal("a:added");
    assert_true(fk_is_active(app()) && !fk_is_writable(app()));
    open_window(8);
    assert_bytes(fk_embedded_output(channel), "abcdefgh");
    assert_journal("a:writable");
    fk_buf_clear(&saved);
    free_channel();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pause_holds_input_back_but_not_a_hangup),
        cmocka_unit_test(output_pushes_back_and_completes_futures),
        cmocka_unit_test(an_unhandled_error_closes_after_the_output),
        cmocka_unit_test(it_moves_with_its_output_and_stays_unwritable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
