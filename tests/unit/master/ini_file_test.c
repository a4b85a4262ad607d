/* The syntax of the configuration file, on random input. */
#include "master/config/ini_file.h"
#include "tests/support/unit.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PICK(seed, ...)                                                                            \
    ((const char *[]){ __VA_ARGS__ }[(size_t)rand_r(seed) %                                        \
                                     (sizeof((const char *[]){ __VA_ARGS__ }) / sizeof(char *))])

static const char *blanks(unsigned *seed)
{
    return PICK(seed, "", " ", "\t ", "\xc2\xa0");
}

static void scramble(char *text, size_t size, unsigned *seed, const char *letters)
{
    size_t len = (size_t)rand_r(seed) % size;
    for (size_t i = 0; i < len; i++)
        text[i] = letters[(size_t)rand_r(seed) % strlen(letters)];
    text[len] = '\0';
}

static void a_quoted_value_comes_back_whatever_surrounds_it(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 5000; round++) {
        unsigned seed = round;
        char value[300];
        fk__ini_file file = { 0 };
        scramble(value, sizeof value, &seed, "ab ;#,=:[]'\\\xc2\xa0");
        const char *end = PICK(&seed, "\n", "\r\n", "\r");
        assert_true(asprintf(&file.text, "%s; x%s%s%s%s=%s\"%s\"%s%s",
                             PICK(&seed, "", "\xef\xbb\xbf"), end, blanks(&seed),
                             PICK(&seed, "a-b", "A_B"), blanks(&seed), blanks(&seed), value,
                             PICK(&seed, "", " ", " ; \"", "\t# it's"), PICK(&seed, "", end)) > 0);

        assert_int_equal(fk__ini_file_parse(&file), 0);
        assert_int_equal(file.count, 1);
        assert_int_equal(file.lines[0].number, 2);
        assert_string_equal(file.lines[0].key, "a-b");
        char *rest = file.lines[0].value;
        assert_string_equal(fk__ini_file_next_value(&rest, ""), value);
        assert_null(rest);
        fk__ini_file_free(&file);
    }
}

static void any_text_is_read_or_refused_at_a_line(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 20000; round++) {
        unsigned seed = round;
        char text[24];
        scramble(text, sizeof text, &seed, "a ==;#,[]'\"\r\n\xc2\xa0");
        fk__ini_file file = { .text = strdup(text) };

        int err = fk__ini_file_parse(&file);
        assert_int_equal(err, file.problem_line > 0 ? -EINVAL : 0);
        for (size_t i = 0; i < file.count; i++) {
            const char *value = "";
            for (char *rest = file.lines[i].value; rest && value;) {
                value = fk__ini_file_next_value(&rest, ",");
                assert_true(!value || !strpbrk(value, ",\r\n"));
            }
        }
        fk__ini_file_free(&file);
    }
}

static void assert_only_line(const char *text, const char *key, const char *value)
{
    fk__ini_file file = { .text = strdup(text) };
    assert_int_equal(fk__ini_file_parse(&file), 0);
    assert_int_equal(file.count, 1);
    assert_string_equal(file.lines[0].key, key);
    assert_string_equal(file.lines[0].value, value);
    fk__ini_file_free(&file);
}

static void a_comment_sign_needs_a_blank_before_it_and_no_quotes_around_it(void **state)
{
    (void)state;
    assert_only_line("key = # text", "key", "");
    assert_only_line("key = #text", "key", "#text");
    assert_only_line("key=;", "key", ";");
    assert_only_line("key=# text", "key", "# text");
    assert_only_line("[token 'a ;b'] ; text", "token", "'a ;b'");
}

static void every_part_of_a_line_may_be_long(void **state)
{
    (void)state;
    char text[4096], value[1001];
    snprintf(value, sizeof value, "%01000d", 7);
    snprintf(text, sizeof text, "; %s=\n%500skey%500s= %s ; x\n", value, "", "", value);
    assert_only_line(text, "key", value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quoted_value_comes_back_whatever_surrounds_it),
        cmocka_unit_test(any_text_is_read_or_refused_at_a_line),
        cmocka_unit_test(a_comment_sign_needs_a_blank_before_it_and_no_quotes_around_it),
        cmocka_unit_test(every_part_of_a_line_may_be_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
