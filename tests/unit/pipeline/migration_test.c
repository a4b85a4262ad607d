/* Saving a pipeline, and building it again. */
#include "tests/support/allocation.h"
#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/frame.h>
#include <fyke/migration.h>
#include <fyke/offload.h>

#include <errno.h>

static fk_embedded *channel;
static int save_result, restore_result;
static int actives, inactives, departures;

/* The counter answers each read with how many it has had. */
static int counter_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    fk_write_bytes(ctx, FK_LIT("hi"));
    return 0;
}

static void counter_active(fk_ctx *ctx)
{
    (void)ctx;
    actives++;
}

static void counter_inactive(fk_ctx *ctx)
{
    (void)ctx;
    inactives++;
}

static void counter_read(fk_ctx *ctx, fk_msg msg)
{
    (void)msg;
    char digit = (char)('0' + ++*(uint64_t *)fk_state(ctx));
    fk_write_bytes(ctx, fk_view(&digit, 1));
}

static void counter_removed(fk_ctx *ctx)
{
    if (fk_has_moved(ctx)) {
        departures++;
        assert_false(fk_is_open(ctx));
        fk_write_bytes(ctx, FK_LIT("dropped"));
    }
}

static int counter_save(fk_ctx *ctx, fk_buf *state)
{
    fk_save_number(state, *(uint64_t *)fk_state(ctx));
    return save_result;
}

static int counter_restore(fk_ctx *ctx, fk_bytes state)
{
    *(uint64_t *)fk_state(ctx) = fk_restore_number(&(fk_saved){ .rest = state });
    return restore_result;
}

static const fk_handler counter = {
    .name = "counter",
    .state_size = sizeof(uint64_t),
    .on_added = counter_added,
    .on_removed = counter_removed,
    .on_active = counter_active,
    .on_read = counter_read,
    .on_inactive = counter_inactive,
    .on_save = counter_save,
    .on_restore = counter_restore,
};

static const fk_handler bystander = { .on_save = fk_save_nothing };
static const fk_fixed_options pairs = { .length = 2 };

/* At its first line, it changes the framing to pairs and makes way for a counter. */
static int upgrade(fk_ctx *ctx, fk_bytes state)
{
    (void)state;
    int err = fk_pipeline_replace(ctx, "line", fk_fixed_decoder(&pairs));
    return err ? err : fk_pipeline_replace(ctx, "counter", (fk_stage){ .handler = &counter });
}

static void upgrader_read(fk_ctx *ctx, fk_msg msg)
{
    assert_int_equal(upgrade(ctx, *FK_AS(fk_bytes, msg)), 0);
}

static const fk_handler upgrader = {
    .name = "counter",
    .on_read = upgrader_read,
    .on_save = fk_save_nothing,
    .on_restore = upgrade,
};

static void open_with(const fk_stage *pipeline)
{
    fk_embedded_free(channel);
    save_result = restore_result = actives = inactives = departures = 0;
    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
}

static void open_counter(void)
{
    open_with(FK_PIPELINE(fk_line_decoder(NULL), { .handler = &counter }));
    assert_true(fk_equal(fk_embedded_output(channel), FK_LIT("hi")));
}

static void assert_answer(const char *input, const char *output)
{
    fk_embedded_feed(channel, fk_text(input));
    assert_true(fk_equal(fk_embedded_output(channel), fk_text(output)));
}

static void state_and_input_move_and_the_peer_sees_nothing(void **state)
{
    (void)state;
    open_counter();
    assert_answer("a\nb", "1");
    fk_ref old = fk_ref_of(fk_pipeline_find(fk_embedded_head(channel), "counter"));

    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_null(fk_ref_get(old));
    assert_true(actives == 1 && inactives == 0 && departures == 1);
    assert_answer("\n", "2");
}

static void input_that_a_pause_kept_back_is_decoded_once_there_is_room(void **state)
{
    (void)state;
    open_counter();
    fk_embedded_set_writable(channel, false);
    assert_answer("a\nb\n", "");
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_answer("", "");
    fk_embedded_set_writable(channel, true);
    assert_answer("", "12");
}

static void a_refusal_leaves_the_channel_as_it_was(void **state)
{
    (void)state;
    static const fk_handler homebody = { .name = "homebody" };
    open_counter();
    assert_answer("a\nb", "1");
    save_result = -EAGAIN;
    assert_int_equal(fk_embedded_move(channel, NULL), -EAGAIN);
    fk_pipeline_add_last(fk_embedded_head(channel), (fk_stage){ .handler = &homebody });
    assert_int_equal(fk_embedded_move(channel, NULL), -ENOTSUP);
    assert_answer("\n", "2");
}

static void offloaded_handlers_move_once_they_are_idle(void **state)
{
    (void)state;
    fk_offload lines = { .stage = fk_line_decoder(NULL) };
    open_with(FK_PIPELINE({ .handler = &fk_offload_handler, .cfg = &lines },
                          FK_OFFLOAD(NULL, .handler = &counter)));
    assert_answer("a\n", "hi1");
    fk_fire_read(fk_embedded_head(channel), FK_MSG(fk_bytes, (&(fk_bytes){ "b", 1, NULL })));
    assert_int_equal(fk_embedded_move(channel, NULL), -EAGAIN);
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_true(actives == 1 && inactives == 0 && departures == 1);
    assert_int_equal(fk_embedded_output(channel).len, 0);
    assert_answer("\n", "2");

    restore_result = -EPROTO;
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_int_equal(fk_embedded_next_error(channel), -EPROTO);
    assert_null(fk_embedded_head(channel));
}

static void an_offloaded_decoder_keeps_its_input(void **state)
{
    (void)state;
    fk_offload lines = { .stage = fk_line_decoder(NULL) };
    open_with(FK_PIPELINE({ .handler = &fk_offload_handler, .cfg = &lines }));
    fk_embedded_feed(channel, FK_LIT("one "));
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    fk_embedded_feed(channel, FK_LIT("line\n"));
    assert_true(fk_equal(*FK_AS(fk_bytes, fk_embedded_next_read(channel)), FK_LIT("one line")));
}

static void edits_are_made_again_in_on_restore(void **state)
{
    (void)state;
    open_with(FK_PIPELINE(fk_line_decoder(NULL), { .handler = &upgrader }));
    assert_answer("go\naab", "hi1");
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    fk_embedded_output(channel);
    assert_answer("bcc", "23");
}

static void a_handler_that_was_removed_is_removed_again(void **state)
{
    (void)state;
    open_counter();
    fk_pipeline_remove(fk_embedded_head(channel), "line");
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_answer("no line", "1");
}

static void assert_closed_by_move(const fk_stage *pipeline, int err)
{
    assert_int_equal(fk_embedded_move(channel, pipeline), err);
    assert_null(fk_embedded_head(channel));
    assert_int_equal(inactives, 0);
}

static void what_does_not_fit_is_closed(void **state)
{
    (void)state;
    open_counter();
    assert_closed_by_move(
        FK_PIPELINE({ .handler = &bystander }, fk_line_decoder(NULL), { .handler = &counter }),
        -EPROTO);

    open_counter();
    assert_closed_by_move(FK_PIPELINE(fk_line_decoder(NULL), { &bystander, NULL, "counter" }),
                          -EPROTO);

    open_counter();
    fk_pipeline_add_first(fk_embedded_head(channel), (fk_stage){ .handler = &bystander });
    assert_closed_by_move(NULL, -EPROTO);

    open_counter();
    restore_result = -EINVAL;
    assert_closed_by_move(NULL, -EINVAL);

    open_with(FK_PIPELINE({ .handler = &counter }, { .handler = &counter }));
    fk_pipeline_remove(fk_embedded_head(channel), "counter");
    assert_closed_by_move(NULL, -EPROTO);
}

static void any_allocation_can_fail(void **state)
{
    (void)state;
    bool failed = true;
    for (size_t nth = 1; failed; nth++) {
        open_counter();
        assert_answer("a\nb", "1");
        fail_allocation(nth);
        int err = fk_embedded_move(channel, NULL);
        failed = allocation_has_failed();
        fail_allocation(0);
        assert_true(failed || err == 0);
        if (fk_embedded_head(channel) && fk_embedded_next_error(channel) != -ENOMEM)
            assert_answer("\n", "2");
    }
}

static void a_state_that_is_cut_short_reads_as_failed(void **state)
{
    (void)state;
    fk_buf buf = { 0 };
    fk_save_number(&buf, 7);
    fk_save_bytes(&buf, FK_LIT("abc"));
    for (size_t len = 0; len <= fk_buf_len(&buf); len++) {
        fk_saved saved = { .rest = fk_view(buf.start, len) };
        bool same =
            fk_restore_number(&saved) == 7 && fk_equal(fk_restore_bytes(&saved), FK_LIT("abc"));
        assert_int_equal(same, len == fk_buf_len(&buf));
        assert_int_equal(fk_restored_all(&saved), same);
    }
    fk_buf_clear(&buf);
}

/* It stands before the counter, and brings a handler that the saved pipeline lacks. */
static int newcomer_restored(fk_ctx *ctx, fk_bytes state)
{
    assert_true(fk_equal(state, FK_LIT("saved")));
    assert_int_equal(*(uint64_t *)fk_state(fk_pipeline_find(ctx, "counter")), 1);
    fk_write_bytes(ctx, FK_LIT("!"));
    return fk_pipeline_add_last(ctx, (fk_stage){ .handler = &bystander, .name = "new" });
}

static int newcomer_save(fk_ctx *ctx, fk_buf *state)
{
    (void)ctx;
    fk_buf_put(state, FK_LIT("saved"));
    return 0;
}

static int ignore_state(fk_ctx *ctx, fk_bytes state)
{
    (void)ctx, (void)state;
    return 0;
}

static int refuse_state(fk_ctx *ctx, fk_bytes state)
{
    (void)ctx, (void)state;
    return -EIO;
}

static void on_restored_sees_every_state_and_what_it_adds_stays(void **state)
{
    (void)state;
    static const fk_handler newcomer = { .on_save = newcomer_save,
                                         .on_restore = ignore_state,
                                         .on_restored = newcomer_restored };
    open_with(
        FK_PIPELINE(fk_line_decoder(NULL), { .handler = &newcomer }, { .handler = &counter }));
    assert_answer("a\nb", "hi1");
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_non_null(fk_pipeline_find(fk_embedded_head(channel), "new"));
    assert_answer("\n", "!2");
}

static void a_failure_in_on_restored_closes_the_channel(void **state)
{
    (void)state;
    static const fk_handler refuser = { .on_save = fk_save_nothing, .on_restored = refuse_state };
    open_with(FK_PIPELINE({ .handler = &refuser }));
    assert_int_equal(fk_embedded_move(channel, NULL), -EIO);
    assert_null(fk_embedded_head(channel));

    open_with(FK_PIPELINE(FK_OFFLOAD(NULL, .handler = &refuser)));
    assert_answer("", "");
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_int_equal(fk_embedded_next_error(channel), -EIO);
    assert_null(fk_embedded_head(channel));
}

static int close_channel(void **state)
{
    (void)state;
    fk_embedded_free(channel);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(state_and_input_move_and_the_peer_sees_nothing),
        cmocka_unit_test(input_that_a_pause_kept_back_is_decoded_once_there_is_room),
        cmocka_unit_test(a_refusal_leaves_the_channel_as_it_was),
        cmocka_unit_test(offloaded_handlers_move_once_they_are_idle),
        cmocka_unit_test(an_offloaded_decoder_keeps_its_input),
        cmocka_unit_test(edits_are_made_again_in_on_restore),
        cmocka_unit_test(a_handler_that_was_removed_is_removed_again),
        cmocka_unit_test(on_restored_sees_every_state_and_what_it_adds_stays),
        cmocka_unit_test(a_failure_in_on_restored_closes_the_channel),
        cmocka_unit_test(what_does_not_fit_is_closed),
        cmocka_unit_test(any_allocation_can_fail),
        cmocka_unit_test(a_state_that_is_cut_short_reads_as_failed),
    };
    return cmocka_run_group_tests(tests, NULL, close_channel);
}
