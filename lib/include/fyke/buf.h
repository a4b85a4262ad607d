/*
 * A growable run of bytes: write at its end, read from its start. A zeroed fk_buf is empty.
 *
 * A write that finds no memory sets `failed` and makes later writes do nothing, so a whole message
 * can be built and checked once.
 */
#ifndef FYKE_BUF_H
#define FYKE_BUF_H

#include <fyke/bytes.h>

#include <stdarg.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Invariant: start <= end <= limit, all inside `block`. Callers only read the fields. */
typedef struct {
    char *start; /* the read position */
    char *end;   /* the write position */
    char *limit;
    fk_block *block;
    bool failed;
} fk_buf;

/* How many bytes are written and not yet consumed. */
static inline size_t fk_buf_len(const fk_buf *buf)
{
    return (size_t)(buf->end - buf->start);
}

/*
 * The unconsumed bytes, lent until the next call on the buffer. Bytes kept from this view stay as
 * they are, whatever is written or consumed later.
 */
static inline fk_bytes fk_buf_bytes(const fk_buf *buf)
{
    fk_bytes bytes = { buf->start, fk_buf_len(buf), buf->block };
    return bytes;
}

/* The slow half of fk_buf_reserve(); call that instead. */
char *fk_buf_grow(fk_buf *buf, size_t size);

/*
 * Returns room for `size` more bytes, to be filled and then counted by fk_buf_commit(), or NULL
 * with `failed` set and the contents unchanged. A buffer that grows at least doubles what it holds.
 */
static inline char *fk_buf_reserve(fk_buf *buf, size_t size)
{
    if (buf->end && size <= (size_t)(buf->limit - buf->end))
        return buf->end;
    return fk_buf_grow(buf, size);
}

/* Counts `size` bytes of the reserved room as written. */
static inline void fk_buf_commit(fk_buf *buf, size_t size)
{
    assert(size <= (size_t)(buf->limit - buf->end) && "commit no more than was reserved");
    buf->end += size;
}

/* Appends a copy of `bytes`, which must not lie in this buffer. */
static inline void fk_buf_put(fk_buf *buf, fk_bytes bytes)
{
    char *room = bytes.len ? fk_buf_reserve(buf, bytes.len) : NULL;
    if (room) {
        memcpy(room, bytes.ptr, bytes.len);
        fk_buf_commit(buf, bytes.len);
    }
}

/* Appends a number in decimal. */
void fk_buf_put_decimal(fk_buf *buf, size_t number);

/* Appends formatted text, with no NUL. No argument may point into this buffer. */
void fk_buf_printf(fk_buf *buf, const char *format, ...) __attribute__((format(printf, 2, 3)));
void fk_buf_vprintf(fk_buf *buf, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));

/* Moves the read position past `size` bytes, of which there must be that many. */
void fk_buf_consume(fk_buf *buf, size_t size);

/* Takes back what was written after the first `len` unconsumed bytes, and clears `failed`. */
void fk_buf_truncate(fk_buf *buf, size_t len);

/*
 * For a buffer that is about to hold keys. It moves to the heap, out of the pool that other workers
 * can read. Until it is cleared it stays there as it grows, and memory that it gives up is wiped.
 */
void fk_buf_make_secret(fk_buf *buf);

/* Frees the memory, and leaves the buffer as a zeroed one. */
void fk_buf_clear(fk_buf *buf);

#ifdef __cplusplus
}
#endif

#endif
