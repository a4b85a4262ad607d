/* The character classes, the vector scans against the portable one, and the date. */
#include "lib/http/encoder.h"
#include "lib/http/syntax.h"
#include "tests/support/unit.h"

#include <ctype.h>

static void the_classes_are_those_of_the_specification(void **state)
{
    (void)state;
    for (int c = 0; c < 256; c++) {
        char byte = (char)c;
        bool visible = isgraph(c) || c > 127;
        assert_int_equal(http_is(HTTP_CLASS_TOKEN, byte),
                         isgraph(c) && !strchr("\"(),/:;<=>?@[\\]{}", c));
        assert_int_equal(http_is(HTTP_CLASS_HOST, byte),
                         isgraph(c) && !strchr("\"#/<>?@\\^`{|}", c));
        assert_int_equal(http_is(HTTP_CLASS_TARGET, byte), visible);
        assert_int_equal(http_is(HTTP_CLASS_VALUE, byte), visible || isblank(c));
        assert_int_equal(http_is(HTTP_CLASS_BLANK, byte), isblank(c) != 0);
    }
}

static void assert_scans_agree(fk_bytes in, size_t pos)
{
    static const enum http_class classes[] = { HTTP_CLASS_TOKEN, HTTP_CLASS_TARGET,
                                               HTTP_CLASS_VALUE };
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++) {
        size_t end = http_skip(classes[i], in, pos);
        assert_int_equal(http_skip_fast(classes[i], in, pos), end);
        assert_int_equal(http_is_all(classes[i], fk_skip(in, pos)), end == in.len);
        assert_int_equal(http_is_all_fast(classes[i], fk_skip(in, pos)), end == in.len);
    }
}

static void the_scans_agree_on_every_byte_in_every_place(void **state)
{
    (void)state;
    char text[50];
    for (int byte = 0; byte < 256; byte++) {
        for (size_t place = 0; place < sizeof text; place++) {
            memset(text, 'a', sizeof text);
            text[place] = (char)byte;
            for (size_t pos = 0; pos <= sizeof text; pos++)
                assert_scans_agree(fk_view(text, sizeof text), pos);
        }
    }
}

static void the_scans_agree_on_random_text(void **state)
{
    (void)state;
    uint64_t seed = 9110;
    char text[100];
    for (int round = 0; round < 20000; round++) {
        size_t len = random_below(&seed, sizeof text + 1);
        char *start = text + sizeof text - len;
        for (size_t i = 0; i < len; i++)
            start[i] = (char)(random_below(&seed, 4) ? 'a' : random_next(&seed));
        assert_scans_agree(fk_view(start, len), random_below(&seed, len + 1));
    }
}

static void a_word_matches_in_any_case_and_in_no_other_way(void **state)
{
    (void)state;
    const char *word = "100-continue";
    for (size_t place = 0; word[place]; place++) {
        for (int c = 0; c < 256; c++) {
            char text[] = "100-continue";
            text[place] = (char)c;
            if (http_is(HTTP_CLASS_VALUE, text[place]))
                assert_int_equal(http_is_word(fk_text(text), word), tolower(c) == word[place]);
        }
    }
}

static void dates_have_the_fixed_format(void **state)
{
    (void)state;
    char date[HTTP_DATE_LEN + 1] = "";
    fk__http_format_date(date, 784111777);
    assert_string_equal(date, "Sun, 06 Nov 1994 08:49:37 GMT");
    fk__http_format_date(date, 1709251199);
    assert_string_equal(date, "Thu, 29 Feb 2024 23:59:59 GMT");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_classes_are_those_of_the_specification),
        cmocka_unit_test(the_scans_agree_on_every_byte_in_every_place),
        cmocka_unit_test(the_scans_agree_on_random_text),
        cmocka_unit_test(a_word_matches_in_any_case_and_in_no_other_way),
        cmocka_unit_test(dates_have_the_fixed_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
