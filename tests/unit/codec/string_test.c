#include "tests/unit/codec/transcript.h"

#include <fyke/frame.h>
#include <fyke/string.h>

static fk_embedded *open_channel(void)
{
    fk_embedded *channel;

    assert_int_equal(
        fk_embedded_new(&channel, FK_PIPELINE(fk_line_decoder(NULL), fk_string_codec())), 0);
    return channel;
}

static void assert_next_string(fk_embedded *channel, const char *expected)
{
    const fk_string *string = FK_AS(fk_string, fk_embedded_next_read(channel));

    assert_string_equal(string->text, expected);
    assert_int_equal(string->len, strlen(expected));
}

static void frames_become_terminated_strings(void **state)
{
    fk_embedded *channel = open_channel();

    (void)state;
    fk_embedded_feed(channel, FK_LIT("caf\xc3"));
    fk_embedded_feed(channel, FK_LIT("\xa9\n\n"));
    assert_next_string(channel, "caf\xc3\xa9");
    assert_next_string(channel, "");
    fk_embedded_free(channel);
}

static void a_frame_that_is_not_text_gets_one_error(void **state)
{
    fk_embedded *channel = open_channel();

    (void)state;
    fk_embedded_feed(channel, FK_LIT("caf\xc3\nadmin\0guest\nok\n"));
    assert_int_equal(fk_embedded_next_error(channel), -EILSEQ);
    assert_int_equal(fk_embedded_next_error(channel), -EILSEQ);
    assert_int_equal(fk_embedded_next_error(channel), 0);
    assert_next_string(channel, "ok");
    fk_embedded_free(channel);
}

static void strings_are_written_as_bytes_even_when_empty(void **state)
{
    fk_embedded *channel = open_channel();
    fk_ctx *end = fk_pipeline_end(fk_embedded_head(channel));

    (void)state;
    fk_embedded_write(channel, FK_MSG(fk_string, &(fk_string){ 0 }));
    assert_int_equal(FK_AS(fk_bytes, fk_embedded_next_written(channel))->len, 0);
    fk_write_format(end, "%d %s", 1, "%s");
    fk_write_format(end, "%s", "\xff");
    fk_write_bytes(end, FK_LIT("\xfe"));
    assert_bytes(fk_embedded_output(channel), FK_LIT("1 %s\xfe"));
    assert_int_equal(fk_embedded_next_error(channel), -EILSEQ);
    fk_embedded_free(channel);
}

static void other_messages_are_read_untouched(void **state)
{
    static const fk_type other = { .name = "other" };
    fk_embedded *channel = open_channel();

    (void)state;
    fk_embedded_feed_msg(channel, (fk_msg){ .type = &other });
    assert_ptr_equal(fk_embedded_next_read(channel).type, &other);
    fk_embedded_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_become_terminated_strings),
        cmocka_unit_test(a_frame_that_is_not_text_gets_one_error),
        cmocka_unit_test(strings_are_written_as_bytes_even_when_empty),
        cmocka_unit_test(other_messages_are_read_untouched),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
