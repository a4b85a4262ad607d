/* What the tests of buffers share. */
#ifndef TESTS_UNIT_BUFFER_FIXTURE_H
#define TESTS_UNIT_BUFFER_FIXTURE_H

#include "lib/buffer/block.h"
#include "tests/support/allocation.h"
#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <errno.h>

enum { MAX_NOISE = 64 << 10 };

/* Up to MAX_NOISE bytes that no block owns, and that differ from call to call. */
static inline fk_bytes noise(uint64_t *seed, size_t len)
{
    static uint64_t words[2 * MAX_NOISE / sizeof(uint64_t)];

    if (!words[0])
        for (uint64_t i = 0, fixed = 1; i < sizeof words / sizeof *words; i++)
            words[i] = random_next(&fixed);
    return fk_view((char *)words + random_below(seed, MAX_NOISE), len);
}

/* A size of at most `max`, with every order of magnitude about as likely. */
static inline size_t random_size(uint64_t *seed, size_t max)
{
    return random_below(seed, (max >> random_below(seed, 12)) + 1);
}

static inline fk_bytes kept(fk_bytes lent)
{
    fk_bytes copy;

    assert_int_equal(fk_keep(&copy, lent), 0);
    return copy;
}

static inline void assert_bytes(fk_bytes actual, fk_bytes expected)
{
    assert_int_equal(actual.len, expected.len);
    assert_true(fk_equal(actual, expected));
}

/* The simple model of a buffer: bytes are added at the end, and never move. */
typedef struct {
    size_t start, end;
    char bytes[16 << 20];
} model;

static inline void model_put(model *flat, fk_bytes bytes)
{
    assert_true(bytes.len <= sizeof flat->bytes - flat->end);
    memcpy(flat->bytes + flat->end, bytes.ptr, bytes.len);
    flat->end += bytes.len;
}

static inline fk_bytes model_bytes(const model *flat)
{
    return fk_view(flat->bytes + flat->start, flat->end - flat->start);
}

#endif
