/* fk_json_put_string(). tests/unit/gateway/json_test.c reads random strings back. */
#include "tests/support/unit.h"

#include <fyke/json.h>

static void assert_written_as(fk_bytes text, const char *expected)
{
    fk_buf out = { 0 };

    fk_json_put_string(&out, text);
    fk_buf_put(&out, fk_view("", 1));
    assert_string_equal(out.start, expected);
    fk_buf_clear(&out);
}

static void only_what_json_requires_is_escaped(void **state)
{
    (void)state;
    assert_written_as(FK_LIT(""), "\"\"");
    assert_written_as(FK_LIT("a/\x7f é€😀"), "\"a/\x7f é€😀\"");
    assert_written_as(FK_LIT("\"\\\b\f\n\r\t"), "\"\\\"\\\\\\b\\f\\n\\r\\t\"");
    assert_written_as(FK_LIT("\0\v\x1f"), "\"\\u0000\\u000b\\u001f\"");
}

static void each_invalid_sequence_becomes_one_replacement_character(void **state)
{
    (void)state;
    assert_written_as(FK_LIT("\xff\x80"), "\"\uFFFD\uFFFD\"");
    assert_written_as(FK_LIT("é\xf0\x9f\x98\"é"), "\"é\uFFFD\\\"é\"");
    assert_written_as(FK_LIT("\xed\xa0\x80"), "\"\uFFFD\uFFFD\uFFFD\"");
    assert_written_as(FK_LIT("x\xe2\x82"), "\"x\uFFFD\"");
}

static void plain_prefix_ends_at_a_special_byte_in_any_position(void **state)
{
    char text[40];

    (void)state;
    for (const char *special = "\"\\\x1f\x80"; *special; special++) {
        for (size_t at = 0; at < sizeof text; at++) {
            memset(text, ' ', sizeof text);
            text[at] = *special;
            assert_int_equal(fk_json_plain_prefix(fk_view(text, sizeof text)).len, at);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_json_requires_is_escaped),
        cmocka_unit_test(each_invalid_sequence_becomes_one_replacement_character),
        cmocka_unit_test(plain_prefix_ends_at_a_special_byte_in_any_position),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
