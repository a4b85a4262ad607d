/* Assertions on buffers, and random bytes that are rich in what JSON and URLs must escape. */
#ifndef TESTS_UNIT_GATEWAY_FIXTURE_H
#define TESTS_UNIT_GATEWAY_FIXTURE_H

#include "tests/support/unit.h"

#include <fyke/buf.h>

/* Also frees the buffer. */
static inline void assert_holds(fk_buf *buf, fk_bytes expected)
{
    assert_false(buf->failed);
    assert_int_equal(fk_buf_len(buf), expected.len);
    if (expected.len)
        assert_memory_equal(buf->start, expected.ptr, expected.len);
    fk_buf_clear(buf);
}

static inline void put_random_text(fk_buf *out, uint64_t *seed)
{
    static const char *const pieces[] = {
        "\"",   "\\",   "/", "%", "+", "&",     "=", "\r\n",
        "\x01", "\x7f", "é", "€", "😀", "u0041", "a", "a run that is longer than a vector",
    };

    for (size_t count = random_below(seed, 12); count > 0; count--) {
        size_t choice = random_below(seed, sizeof pieces / sizeof *pieces + 1);
        fk_buf_put(out, choice ? fk_text(pieces[choice - 1]) : fk_view("", 1));
    }
}

#endif
