/* Seeded property tests of the edits that are made in place: to Lua text, and to FLUSHALL. */
#include "tests/unit/gateway/fixture.h"
#include "worker/gateway/core/lua.h"
#include "worker/gateway/core/policy.h"

#include <ctype.h>

enum { ROUNDS = 5000 };

/* In a block of exactly its size, so that a sanitizer sees any step outside. */
static fk_bytes random_source(uint64_t *seed)
{
    static const char *const pieces[] = {
        "#!lua",
        " flags=",
        "allow-key-locking",
        "'allow-key-locking'",
        " script_name=",
        "flags={",
        "call(",
        "'copy'",
        "'db'",
        "'",
        "\"",
        ",",
        " ",
        "\n",
        "}",
        "]",
        "x",
    };
    char text[512];
    char *end = stpcpy(text, random_below(seed, 2) ? "#!lua" : "x");

    for (size_t count = random_below(seed, 12); count > 0; count--)
        end = stpcpy(end, pieces[random_below(seed, sizeof pieces / sizeof *pieces)]);

    size_t len = (size_t)(end - text);
    char *copy = test_malloc(len);
    return fk_view(memcpy(copy, text, len), len);
}

static void shebang_is_patched_in_the_first_line_alone(void **state)
{
    uint64_t seed = 1;
    char before[512];

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        fk_bytes text = random_source(&seed);
        const char *line_end = memchr(text.ptr, '\n', text.len);
        size_t line = line_end ? (size_t)(line_end - text.ptr) : text.len;

        memcpy(before, text.ptr, text.len);
        bool changed = lua_patch_shebang(text, round % 2);
        assert_int_equal(changed, memcmp(before, text.ptr, text.len) != 0);
        assert_int_equal(memcmp(before + line, text.ptr + line, text.len - line), 0);
        test_free((char *)text.ptr);
    }
}

static void library_loses_only_whole_flags_and_no_line(void **state)
{
    uint64_t seed = 2;
    char before[512];
    size_t total = 0;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        fk_bytes text = random_source(&seed);
        size_t letters = 0;

        memcpy(before, text.ptr, text.len);
        lua_patch_library(text);
        for (size_t i = 0; i < text.len; i++) {
            bool differs = text.ptr[i] != before[i];
            assert_true(!differs || (text.ptr[i] == ' ' && before[i] != '\n'));
            letters += differs && isalpha((unsigned char)before[i]);
        }
        assert_int_equal(letters % strlen("allowkeylocking"), 0);
        total += letters;
        test_free((char *)text.ptr);
    }
    assert_true(total > 0);
}

static void each_call_that_is_found_is_a_quoted_word(void **state)
{
    uint64_t seed = 3;
    size_t total = 0;
    fk_bytes name;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        fk_bytes text = random_source(&seed);
        for (fk_bytes rest = text; lua_next_call(&rest, &name); total++) {
            assert_true(strchr("'\"", name.ptr[-1]) && strchr("'\"", name.ptr[name.len]));
            lua_call_has_word(&rest, 1, FK_LIT("db"));
        }
        test_free((char *)text.ptr);
    }
    assert_true(total > 0);
}

static void only_the_name_of_a_flushall_is_narrowed(void **state)
{
    const fk_bytes words[] = { FK_LIT("FlushAll"), FK_LIT("GET"), FK_LIT("$8\r\nFLUSHALL\r\n") };
    uint64_t seed = 4;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        fk_buf entries = { 0 };
        fk_buf expected = { 0 };

        for (size_t count = random_below(&seed, 6); count > 0; count--) {
            fk_bytes command[] = { words[random_below(&seed, 3)], words[random_below(&seed, 3)] };
            size_t len = 1 + random_below(&seed, 2);
            fk_resp_put_command(&entries, command, len);
            if (fk_equal(command[0], words[0]))
                command[0] = FK_LIT("FLUSHDB");
            fk_resp_put_command(&expected, command, len);
        }
        policy_narrow_flushes(&entries);
        assert_holds(&entries, fk_buf_bytes(&expected));
        fk_buf_clear(&expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shebang_is_patched_in_the_first_line_alone),
        cmocka_unit_test(library_loses_only_whole_flags_and_no_line),
        cmocka_unit_test(each_call_that_is_found_is_a_quoted_word),
        cmocka_unit_test(only_the_name_of_a_flushall_is_narrowed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
