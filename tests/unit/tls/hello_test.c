/* Finding the end of a ClientHello, however it is cut into records and reads. */
#include "lib/tls/handshake.h"
#include "tests/support/unit.h"

#include <fyke/integer.h>

#include <errno.h>
#include <sys/param.h>

static char message[SSL3_HM_HEADER_LENGTH + 2 * TLS_MAX_HELLO];

/* A hello with a body of `size` bytes, in records of random lengths. */
static void put_hello(fk_buf *out, size_t size, uint64_t *seed)
{
    fk_bytes rest = fk_view(message, SSL3_HM_HEADER_LENGTH + size);

    message[0] = SSL3_MT_CLIENT_HELLO;
    fk_store_be(message + 1, 3, size);
    for (int i = 0; rest.len; i++) {
        size_t length = 1 + random_below(seed, i < 4 ? 3 : TLS_RECORD_SIZE);
        char header[SSL3_RT_HEADER_LENGTH] = { SSL3_RT_HANDSHAKE, 3, 1 };

        length = MIN(length, rest.len);
        fk_store_be(header + 3, 2, length);
        fk_buf_put(out, fk_view(header, sizeof header));
        fk_buf_put(out, fk_slice(rest, 0, length));
        rest = fk_skip(rest, length);
    }
}

static void a_hello_is_measured_exactly_and_only_when_it_is_whole(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 2000; round++) {
        size_t body = round < 2 ? TLS_MAX_HELLO + (size_t)round
                                : random_below(&seed, 2 * (size_t)TLS_MAX_HELLO);
        fk_buf records = { 0 };
        put_hello(&records, body, &seed);
        size_t size = fk_buf_len(&records);
        fk_buf_put(&records, FK_LIT("what follows"));

        fk_bytes all = fk_buf_bytes(&records);
        if (body > TLS_MAX_HELLO) {
            assert_int_equal(fk__tls_measure_hello(fk_slice(all, 0, 32)), -EMSGSIZE);
        } else {
            assert_int_equal(fk__tls_measure_hello(all), size);
            assert_int_equal(fk__tls_measure_hello(fk_slice(all, 0, size - 1)), 0);
            assert_int_equal(fk__tls_measure_hello(fk_slice(all, 0, random_below(&seed, size))), 0);
        }
        fk_buf_clear(&records);
    }
}

static void other_records_are_taken_one_at_a_time_and_cannot_split_a_hello(void **state)
{
    (void)state;
    assert_int_equal(fk__tls_measure_hello(FK_LIT("\x15\3\3\0\2\1\x5a\x16\3\1\0\4\1\2\0\0")), 7);
    assert_int_equal(fk__tls_measure_hello(FK_LIT("\x15\3\3\0\2\1")), 0);
    assert_int_equal(fk__tls_measure_hello(FK_LIT("\x16\3\1\0\1\1\x15\3\3\0\2\1\x5a")), -EMSGSIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_is_measured_exactly_and_only_when_it_is_whole),
        cmocka_unit_test(other_records_are_taken_one_at_a_time_and_cannot_split_a_hello),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
