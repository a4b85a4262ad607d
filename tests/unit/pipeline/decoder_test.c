/* What the pipeline does for a handler with on_decode. */
#include "tests/support/allocation.h"
#include "tests/unit/pipeline/probe.h"

static const char *last_input;

/* Frames end with a full stop, and "!" is corrupt. */
static ssize_t decode(fk_ctx *ctx, fk_bytes in)
{
    fk_bytes frame;

    last_input = in.ptr;
    if (in.ptr[0] == '!')
        return -EBADMSG;
    if (!fk_split(&in, '.', &frame))
        return 0;
    fk_fire_read(ctx, FK_MSG(fk_bytes, &frame));
    return (ssize_t)frame.len + 1;
}

static const fk_handler sentences = { .name = "decoder", .on_decode = decode };

static void frames_do_not_depend_on_where_reads_split(void **state)
{
    (void)state;
    fk_bytes text = FK_LIT("one..three.fo");

    for (size_t first = 0; first <= text.len; first++) {
        for (size_t second = first; second <= text.len; second++) {
            OPEN({ .handler = &sentences });
            fk_embedded_feed(channel, fk_slice(text, 0, first));
            fk_embedded_feed(channel, fk_slice(text, first, second - first));
            fk_embedded_feed(channel, fk_skip(text, second));
            assert_bytes(describe(fk_embedded_next_read(channel)), "one");
            assert_bytes(describe(fk_embedded_next_read(channel)), "");
            assert_bytes(describe(fk_embedded_next_read(channel)), "three");
            assert_null(fk_embedded_next_read(channel).type);
            assert_bytes(fk_pending_bytes(find("decoder")), "fo");
            free_channel();
        }
    }
}

static void input_is_not_copied_when_nothing_is_pending(void **state)
{
    (void)state;
    const char *text = "whole.";

    OPEN({ .handler = &sentences });
    feed("in ");
    feed("parts.");
    feed(text);
    assert_ptr_equal(last_input, text);
    free_channel();
}

static void other_messages_pass_by(void **state)
{
    (void)state;
    static const fk_type marker = { .name = "marker" };

    OPEN({ .handler = &sentences }, PLAIN("a"));
    fk_embedded_feed_msg(channel, (fk_msg){ .type = &marker });
    assert_journal("a:read(marker) a:complete");
    free_channel();
}

static void an_error_is_fired_once_and_later_input_is_discarded(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences }, PLAIN("a"));
    feed("ok.!bad.");
    feed("!more.fine.");
    assert_journal("a:read(ok) a:error(EBADMSG) a:complete a:complete");
    assert_int_equal(fk_pending_bytes(find("decoder")).len, 0);
    free_channel();
}

static void waiting_with_more_than_the_limit_is_an_error(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences });
    fk_limit_input(find("decoder"), 4);
    feed("a.b.c.d.1234");
    assert_int_equal(fk_embedded_next_error(channel), 0);
    feed("5");
    assert_int_equal(fk_embedded_next_error(channel), -EMSGSIZE);
    assert_int_equal(fk_pending_bytes(find("decoder")).len, 0);
    free_channel();
}

static void a_pause_holds_frames_and_the_end_of_input_until_after_the_resume(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences }, NAMED("a", .on = "read", .act = fk_pause));
    feed("1.2.");
    fk_fire_input_end(head());
    fk_resume(find("a"));
    assert_journal("a:read(1) a:complete");
    run_due();
    assert_journal("a:read(2) a:complete a:end a:close a:inactive a:removed");
    free_channel();
}

static void no_frame_follows_a_close(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences }, NAMED("a", .on = "read", .act = fk_close));
    feed("1.2.");
    assert_journal("a:read(1) a:complete a:inactive a:removed");
    free_channel();
}

static void remove_decoder(fk_ctx *ctx)
{
    fk_pipeline_remove(ctx, "decoder");
}

static void a_decoder_removed_while_decoding_hands_over_the_rest(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences }, NAMED("a", .on = "read", .act = remove_decoder));
    feed("upg");
    journal[0] = '\0';
    feed("rade.raw.bytes");
    assert_journal("a:read(upgrade) a:read(raw.bytes) a:complete a:complete");
    free_channel();
}

static void remove_self_and_then_decoder(fk_ctx *ctx)
{
    fk_remove(ctx);
    remove_decoder(ctx);
}

static void nothing_overtakes_what_a_removed_decoder_has_yet_to_hand_over(void **state)
{
    (void)state;
    static const fk_handler inner = { .on_decode = decode,
                                      .on_deadline = remove_self_and_then_decoder };

    OPEN({ .handler = &sentences }, { &inner, NULL, "inner" });
    feed("first .second");
    fk_set_deadline(find("inner"), 0);
    run_due();
    assert_bytes(describe(fk_embedded_next_read(channel)), "first second");
    free_channel();
}

static void a_replacement_gets_the_unconsumed_input(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences });
    feed("half");
    assert_int_equal(fk_pipeline_replace(head(), "decoder", PLAIN("a")), 0);
    assert_journal("a:added a:read(half) a:complete");
    free_channel();
}

static int take_input_and_refuse(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    fk_fire_read(fk_pipeline_end(ctx), FK_MSG(fk_bytes, &(fk_bytes){ "half", 4, NULL }));
    return -EPERM;
}

static void a_decoder_that_refuses_to_be_added_hands_over_what_it_got(void **state)
{
    (void)state;
    static const fk_handler refuser = { .on_added = take_input_and_refuse, .on_decode = decode };

    OPEN(PLAIN("a"));
    assert_int_equal(fk_pipeline_add_first(head(), (fk_stage){ .handler = &refuser }), -EPERM);
    assert_journal("a:read(half) a:complete");
    free_channel();
}

static void feed_more_once(fk_ctx *ctx)
{
    ((probe *)fk_config(ctx))->on = NULL;
    fk_fire_read(head(), FK_MSG(fk_bytes, &(fk_bytes){ "b.4.", 4, NULL }));
}

static void input_that_arrives_while_decoding_waits_its_turn(void **state)
{
    (void)state;
    OPEN({ .handler = &sentences }, NAMED("a", .on = "read", .act = feed_more_once));
    feed("1.2.3");
    assert_journal("a:read(1) a:read(2) a:read(3b) a:read(4) a:complete");
    free_channel();
}

static void decode_in_parts(void *arg)
{
    (void)arg;
    if (fk_embedded_new(&channel, FK_PIPELINE({ .handler = &sentences })) < 0) {
        assert_true(allocation_has_failed());
        return;
    }
    feed("in ");
    feed("parts.rest");
    if (fk_embedded_next_error(channel))
        assert_true(allocation_has_failed());
    else
        assert_bytes(describe(fk_embedded_next_read(channel)), "in parts");
    free_channel();
}

static void a_shortage_of_memory_is_an_error_and_never_a_wrong_frame(void **state)
{
    (void)state;
    fail_each_allocation(decode_in_parts, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_do_not_depend_on_where_reads_split),
        cmocka_unit_test(input_is_not_copied_when_nothing_is_pending),
        cmocka_unit_test(other_messages_pass_by),
        cmocka_unit_test(an_error_is_fired_once_and_later_input_is_discarded),
        cmocka_unit_test(waiting_with_more_than_the_limit_is_an_error),
        cmocka_unit_test(a_pause_holds_frames_and_the_end_of_input_until_after_the_resume),
        cmocka_unit_test(no_frame_follows_a_close),
        cmocka_unit_test(a_decoder_removed_while_decoding_hands_over_the_rest),
        cmocka_unit_test(nothing_overtakes_what_a_removed_decoder_has_yet_to_hand_over),
        cmocka_unit_test(a_replacement_gets_the_unconsumed_input),
        cmocka_unit_test(a_decoder_that_refuses_to_be_added_hands_over_what_it_got),
        cmocka_unit_test(input_that_arrives_while_decoding_waits_its_turn),
        cmocka_unit_test(a_shortage_of_memory_is_an_error_and_never_a_wrong_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
