/*
 * Unsigned integers as bytes, most significant first (be, the network's order) or last (le).
 *
 * `size` is 1 to 8, and nothing need be aligned. A value that is too wide loses its high bytes, so
 * a negative one goes as two's complement, and a cast brings it back: (int16_t)fk_load_be(ptr, 2).
 */
#ifndef FYKE_INTEGER_H
#define FYKE_INTEGER_H

#include <fyke/buf.h>

#include <assert.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The integer in the `size` bytes at `ptr`. */
static inline uint64_t fk_load_le(const void *ptr, size_t size)
{
    uint64_t value = 0;

    assert(size >= 1 && size <= 8 && "an integer has 1 to 8 bytes");
    memcpy(&value, ptr, size);
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? value : __builtin_bswap64(value);
}

/* The same, most significant first. */
static inline uint64_t fk_load_be(const void *ptr, size_t size)
{
    return __builtin_bswap64(fk_load_le(ptr, size)) >> (64 - 8 * size);
}

/* Writes the integer over the `size` bytes at `ptr`. */
static inline void fk_store_le(void *ptr, size_t size, uint64_t value)
{
    uint64_t bytes = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? value : __builtin_bswap64(value);

    assert(size >= 1 && size <= 8 && "an integer has 1 to 8 bytes");
    memcpy(ptr, &bytes, size);
}

/* The same, most significant first. */
static inline void fk_store_be(void *ptr, size_t size, uint64_t value)
{
    fk_store_le(ptr, size, __builtin_bswap64(value) >> ((64 - 8 * size) % 64));
}

/* Appends the integer, as fk_buf_put() does bytes. */
static inline void fk_buf_put_le(fk_buf *buf, size_t size, uint64_t value)
{
    char bytes[sizeof value];

    fk_store_le(bytes, size, value);
    fk_buf_put(buf, fk_view(bytes, size));
}

/* The same, most significant first. */
static inline void fk_buf_put_be(fk_buf *buf, size_t size, uint64_t value)
{
    char bytes[sizeof value];

    fk_store_be(bytes, size, value);
    fk_buf_put(buf, fk_view(bytes, size));
}

/* Takes an integer from the start of `*rest`. If that is too short: false, and nothing changes. */
static inline bool fk_take_le(fk_bytes *rest, size_t size, uint64_t *value)
{
    if (rest->len < size)
        return false;
    *value = fk_load_le(rest->ptr, size);
    *rest = fk_skip(*rest, size);
    return true;
}

/* The same, most significant first. */
static inline bool fk_take_be(fk_bytes *rest, size_t size, uint64_t *value)
{
    if (rest->len < size)
        return false;
    *value = fk_load_be(rest->ptr, size);
    *rest = fk_skip(*rest, size);
    return true;
}

#ifdef __cplusplus
}
#endif

#endif
