/* Commands from URLs: seeded round trips, and bad escapes. */
#include "tests/unit/gateway/fixture.h"
#include "worker/gateway/http/url.h"

#include <fyke/resp.h>

#include <ctype.h>

enum { WORDS = 6 };

static void put_encoded(fk_buf *url, char separator, fk_bytes word, uint64_t *seed)
{
    fk_buf_put(url, fk_view(&separator, 1));
    for (size_t i = 0; i < word.len; i++) {
        unsigned char byte = (unsigned char)word.ptr[i];
        bool may_stay = isalnum(byte) || byte == '+';

        if (may_stay && random_below(seed, 4))
            fk_buf_put(url, fk_view(&byte, 1));
        else
            fk_buf_printf(url, random_below(seed, 2) ? "%%%02x" : "%%%02X", byte);
    }
}

static void any_words_come_through_path_body_and_query(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 2000; round++) {
        fk_buf texts[WORDS] = { 0 }, path = { 0 }, query = { 0 }, expected = { 0 }, out = { 0 };
        fk_bytes words[WORDS];

        for (size_t i = 0; i < WORDS; i++) {
            put_random_text(&texts[i], &seed);
            words[i] = fk_buf_bytes(&texts[i]);
        }
        for (size_t i = 0; i < 3; i++)
            put_encoded(&path, '/', words[i], &seed);
        fk_buf_put(&query, FK_LIT("_token=secret&"));
        put_encoded(&query, '&', words[4], &seed);
        put_encoded(&query, '=', words[5], &seed);

        fk_http_request request = { .path = fk_buf_bytes(&path), .query = fk_buf_bytes(&query) };
        assert_true(url_read_command(&request, &words[3], &out, &(struct error){ 0 }));
        assert_int_equal(url_segment_count(&request), 3);
        fk_resp_put_command(&expected, words, WORDS);
        assert_holds(&out, fk_buf_bytes(&expected));

        for (size_t i = 0; i < WORDS; i++)
            fk_buf_clear(&texts[i]);
        fk_buf_clear(&path);
        fk_buf_clear(&query);
        fk_buf_clear(&expected);
    }
}

static void target_without_a_path_is_no_empty_command(void **state)
{
    fk_http_request request = { .path = FK_LIT("*") };
    fk_buf out = { 0 };
    struct error error;

    (void)state;
    assert_false(url_read_command(&request, NULL, &out, &error));
    assert_int_equal(error.kind, ERROR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_words_come_through_path_body_and_query),
        cmocka_unit_test(target_without_a_path_is_no_empty_command),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
