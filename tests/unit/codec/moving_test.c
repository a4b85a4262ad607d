/* The codecs across a move to another worker. */
#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/frame.h>
#include <fyke/idle.h>
#include <fyke/migration.h>
#include <fyke/timeout.h>

#include <errno.h>

static fk_embedded *open_with(fk_stage stage)
{
    fk_embedded *channel;
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(stage)), 0);
    return channel;
}

/* With a move after every byte, the input gives `error` or none, and the one frame "ok". */
static void assert_decodes(fk_stage decoder, fk_bytes input, int error)
{
    fk_embedded *channel = open_with(decoder);
    for (size_t i = 0; i < input.len; i++) {
        fk_embedded_feed(channel, fk_slice(input, i, 1));
        assert_int_equal(fk_embedded_move(channel, NULL), 0);
    }
    assert_int_equal(fk_embedded_next_error(channel), error);
    assert_int_equal(fk_embedded_next_error(channel), 0);
    assert_true(fk_equal(*FK_AS(fk_bytes, fk_embedded_next_read(channel)), FK_LIT("ok")));
    assert_null(fk_embedded_next_read(channel).type);
    fk_embedded_free(channel);
}

static void frames_come_through_and_bad_ones_are_still_skipped(void **state)
{
    (void)state;
    fk_line_options lines = { .max_length = 3 };
    fk_delimiter_options delimited = { .delimiters = { FK_LIT("--") }, .frame = lines };
    fk_length_options counted = { .width = 1, .max_length = 4, .error_when_over = true };

    assert_decodes(fk_line_decoder(&lines), FK_LIT("much too long\nok\r\n"), -EMSGSIZE);
    assert_decodes(fk_delimiter_decoder(&delimited), FK_LIT("much too long--ok--"), -EMSGSIZE);
    assert_decodes(fk_length_decoder(&counted), FK_LIT("\010too long\002ok"), -EMSGSIZE);
    assert_decodes(fk_fixed_decoder(&(fk_fixed_options){ .length = 2 }), FK_LIT("ok"), 0);
}

static void a_saved_error_that_the_length_decoder_never_gives_is_refused(void **state)
{
    (void)state;
    fk_stage decoder = fk_length_decoder(NULL);
    fk_embedded *channel = open_with(decoder);
    fk_ctx *ctx = fk_pipeline_find(fk_embedded_head(channel), "length");
    fk_buf saved = { 0 };

    assert_int_equal(decoder.handler->on_save(ctx, &saved), 0);
    fk_buf_truncate(&saved, fk_buf_len(&saved) - sizeof(uint64_t));
    fk_save_number(&saved, UINT64_C(1) << 31);
    assert_int_equal(decoder.handler->on_restore(ctx, fk_buf_bytes(&saved)), -EPROTO);
    fk_buf_clear(&saved);
    fk_embedded_free(channel);
}

static void assert_times_out_a_second_after_a_move(fk_embedded *channel)
{
    fk_embedded_advance(channel, FK_SECONDS(59));
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_int_equal(fk_embedded_next_error(channel), 0);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_int_equal(fk_embedded_next_error(channel), -ETIMEDOUT);
    fk_embedded_free(channel);
}

static void timeouts_run_on(void **state)
{
    (void)state;
    assert_times_out_a_second_after_a_move(open_with(fk_read_timeout(NULL)));

    fk_embedded *channel = open_with(fk_write_timeout(NULL));
    fk_bytes text = FK_LIT("a");
    fk_embedded_set_writable(channel, false);
    fk_embedded_write(channel, FK_MSG(fk_bytes, &text));
    assert_times_out_a_second_after_a_move(channel);
}

static void close_when_idle(fk_ctx *ctx, fk_msg event)
{
    assert_non_null(FK_AS(fk_idle, event));
    fk_fail(ctx, -ETIMEDOUT);
}

static void idleness_is_counted_on(void **state)
{
    (void)state;
    static const fk_handler app = { .on_event = close_when_idle, .on_save = fk_save_nothing };
    fk_idle_options options = { .reader = FK_SECONDS(60) };
    fk_embedded *channel;

    assert_int_equal(
        fk_embedded_new(&channel, FK_PIPELINE(fk_idle_detector(&options), { .handler = &app })), 0);
    assert_times_out_a_second_after_a_move(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_through_and_bad_ones_are_still_skipped),
        cmocka_unit_test(a_saved_error_that_the_length_decoder_never_gives_is_refused),
        cmocka_unit_test(timeouts_run_on),
        cmocka_unit_test(idleness_is_counted_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
