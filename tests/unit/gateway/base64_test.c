/* The vectorised encoder against OpenSSL's. */
#include "tests/support/unit.h"
#include "worker/gateway/http/base64.h"

#include <openssl/evp.h>

#include <stdlib.h>

/* Each buffer has its exact size, so that a sanitizer sees a step past its end. */
static void blocks_give_what_the_portable_encoder_gives(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (size_t round = 0; round < 5000; round++) {
        size_t len = 1 + round % 200;
        unsigned char *bytes = malloc(len);
        char *text = malloc(base64_len(len) + 1);
        unsigned char expected[300];

        for (size_t i = 0; i < len; i++)
            bytes[i] = (unsigned char)random_next(&seed);
        EVP_EncodeBlock(expected, bytes, (int)len);
        base64_encode(text, fk_view(bytes, len));
        assert_string_equal(text, (char *)expected);
        free(bytes);
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_give_what_the_portable_encoder_gives),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
