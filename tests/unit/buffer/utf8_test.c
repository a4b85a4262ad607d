#include "tests/support/unit.h"

#include <fyke/utf8.h>

static void assert_scan(fk_bytes bytes, size_t len, fk_utf8_status status)
{
    fk_utf8_prefix prefix = fk_utf8_scan(bytes);

    assert_int_equal(prefix.len, len);
    assert_int_equal(prefix.status, status);
}

/* Any number of up to 21 bits, in `len` bytes, whether or not that form is allowed. */
static fk_bytes encode(uint8_t *out, uint32_t code, size_t len)
{
    static const uint8_t marks[] = { 0, 0, 0xc0, 0xe0, 0xf0 };

    for (size_t i = len - 1; i > 0; i--, code >>= 6)
        out[i] = (uint8_t)(0x80 | (code & 0x3f));
    out[0] = (uint8_t)(marks[len] | code);
    return fk_view(out, len);
}

static void only_the_shortest_form_of_a_scalar_value_is_valid(void **state)
{
    static const uint32_t limits[] = { 0, 0x80, 0x800, 0x10000, 0x200000 };
    uint8_t out[4];

    (void)state;
    for (size_t len = 1; len <= 4; len++) {
        for (uint32_t code = 0; code < limits[len]; code++) {
            bool valid = code >= limits[len - 1] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11;
            fk_bytes bytes = encode(out, code, len);

            assert_scan(bytes, valid ? len : 0, valid ? FK_UTF8_VALID : FK_UTF8_INVALID);
            for (size_t cut = 1; valid && cut < len; cut++)
                assert_scan(fk_slice(bytes, 0, cut), 0, FK_UTF8_INCOMPLETE);
        }
    }
}

static void a_hopeless_start_is_invalid_at_once(void **state)
{
    static const char *const starts[] = { "\x80",     "\xbf",     "\xc1",      "\xf5",
                                          "\xff",     "\xe0\x9f", "\xed\xa0",  "\xf0\x8f",
                                          "\xf4\x90", "\xc3(",    "\xe2\x82(", "\xf0\x9f\x98\xc0" };

    (void)state;
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        assert_scan(fk_text(starts[i]), 0, FK_UTF8_INVALID);
}

static void other_bytes_are_found_anywhere_in_ascii(void **state)
{
    char text[70];

    (void)state;
    assert_true(fk_utf8_is_valid((fk_bytes){ 0 }));
    for (size_t at = 0; at + 1 < sizeof text; at++) {
        memset(text, 'a', sizeof text);
        text[at] = '\xc3';
        assert_scan(fk_view(text, sizeof text), at, FK_UTF8_INVALID);
        assert_scan(fk_view(text, at + 1), at, FK_UTF8_INCOMPLETE);
        text[at + 1] = '\xa9';
        assert_scan(fk_view(text, sizeof text), sizeof text, FK_UTF8_VALID);
    }
}

/* A text too short for a block is checked a character at a time, so it is the model. */
static void a_long_text_is_judged_as_its_characters_are(void **state)
{
    static const uint8_t edges[] = { 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc1, 0xc2,
                                     0xdf, 0xe0, 0xe1, 0xed, 0xef, 0xf0, 0xf1, 0xf4, 0xf5, 0xff };
    char text[64];

    (void)state;
    for (size_t number = 0; number < sizeof edges * sizeof edges * sizeof edges * sizeof edges;
         number++) {
        size_t at = 4 + number % 23;
        memset(text, 'a', sizeof text);
        memcpy(text, (uint8_t[]){ 0xf0, 0x9f, 0x98, 0x80 }, 4);
        if (at >= 6)
            memcpy(text + at - 2, (uint8_t[]){ 0xc3, 0xa9 }, 2);
        for (size_t i = 0, rest = number; i < 4; i++, rest /= sizeof edges)
            text[at + i] = (char)edges[rest % sizeof edges];

        for (size_t len = 4; len <= 5; len++) {
            fk_utf8_prefix model = fk_utf8_scan(fk_view(text + at, len));
            size_t whole = len == 4 ? at + len : sizeof text;
            assert_scan(fk_view(text, whole),
                        model.status == FK_UTF8_VALID ? whole : at + model.len, model.status);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_shortest_form_of_a_scalar_value_is_valid),
        cmocka_unit_test(a_hopeless_start_is_invalid_at_once),
        cmocka_unit_test(other_bytes_are_found_anywhere_in_ascii),
        cmocka_unit_test(a_long_text_is_judged_as_its_characters_are),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
