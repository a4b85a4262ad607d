/* The two forms of a line, whatever the bytes. */
#include "lib/base/log_line.h"
#include "tests/support/unit.h"

#include <fyke/utf8.h>

#include <string.h>

static char line[FK__LOG_LINE_SIZE + 1];

/* From the message on. */
static const char *format(fk_log_format form, const char *message, const char *value)
{
    const fk_log_field fields[] = { { "word", .text = value }, { "number", .number = 7 } };
    const char *mark = form == FK_LOG_JSON ? "\"message\":" : "] ";
    size_t len = fk__log_line_format(
        line, form, (fk__log_event){ FK_LOG_INFO, message, fields, value ? 2 : 0 });

    assert_in_range(len, 1, FK__LOG_LINE_SIZE);
    line[len] = '\0';
    return strstr(line, mark) + strlen(mark);
}

static void printable_utf8_stays_and_all_else_is_escaped(void **state)
{
    const char *text = "\xc3\xa9 \xc2\x9b \xe2\x80\xa8 \xff \xed\xa0\x80 \x7f \"\\\n";

    (void)state;
    assert_string_equal(
        format(FK_LOG_TEXT, text, NULL),
        "\xc3\xa9 \\302\\233 \\342\\200\\250 \\377 \\355\\240\\200 \\177 \"\\\\\\n\n");
    assert_string_equal(
        format(FK_LOG_JSON, text, NULL),
        "\"\xc3\xa9 \\u009b \\u2028 \\ufffd \\ufffd\\ufffd\\ufffd \\u007f \\\"\\\\\\n\"}\n");
}

static void characters_of_any_length_stay_and_other_controls_are_escaped(void **state)
{
    const char *text = "\xc2\xa0 \xe2\x82\xac \xf0\x9f\x98\x80 \b \x1b";

    (void)state;
    assert_string_equal(format(FK_LOG_TEXT, text, NULL),
                        "\xc2\xa0 \xe2\x82\xac \xf0\x9f\x98\x80 \\010 \\033\n");
    assert_string_equal(format(FK_LOG_JSON, text, NULL),
                        "\"\xc2\xa0 \xe2\x82\xac \xf0\x9f\x98\x80 \\b \\u001b\"}\n");
}

static void a_value_cannot_forge_a_field(void **state)
{
    (void)state;
    assert_string_equal(format(FK_LOG_TEXT, "m", "/a"), "m word=/a number=7\n");
    assert_string_equal(format(FK_LOG_TEXT, "m", "a\" b=c"), "m word=\"a\\\" b=c\" number=7\n");
    assert_string_equal(format(FK_LOG_JSON, "m", ""), "\"m\",\"word\":\"\",\"number\":7}\n");
}

static void fill(char *text, size_t size, uint64_t *seed)
{
    static const char awkward[] = "\"\\\n\x01\x80\x90\xbf\xc3\xe2\xed\xf0\xf4\xf7";
    size_t len = random_below(seed, size);

    for (size_t i = 0; i < len; i++)
        text[i] = (char)(random_below(seed, 4) ? awkward[random_below(seed, sizeof awkward - 1)]
                                               : (char)(1 + random_below(seed, 255)));
    text[len] = '\0';
}

static size_t count_bare_quotes(const char *text)
{
    size_t count = 0;

    for (; *text; text += *text == '\\' ? 2 : 1)
        count += *text == '"';
    return count;
}

static void any_bytes_make_one_line_of_utf8_with_its_strings_closed(void **state)
{
    uint64_t seed = 1;
    char message[FK__LOG_MAX_MESSAGE + 1], value[1000];

    (void)state;
    for (int round = 0; round < 1000; round++) {
        fill(message, sizeof message, &seed);
        fill(value, sizeof value, &seed);
        for (fk_log_format form = FK_LOG_TEXT; form <= FK_LOG_JSON; form++) {
            format(form, message, value);
            assert_true(fk_utf8_is_valid(fk_text(line)));
            assert_int_equal(strcspn(line, "\n\r\x01\x1b"), strlen(line) - 1);
        }
        assert_int_equal(count_bare_quotes(line) % 2, 0);
        assert_string_equal(line + strlen(line) - 2, "}\n");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printable_utf8_stays_and_all_else_is_escaped),
        cmocka_unit_test(characters_of_any_length_stay_and_other_controls_are_escaped),
        cmocka_unit_test(a_value_cannot_forge_a_field),
        cmocka_unit_test(any_bytes_make_one_line_of_utf8_with_its_strings_closed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
