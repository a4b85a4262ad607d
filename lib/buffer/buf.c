/* Growable buffers. Bytes in a block that someone else has kept are never moved or overwritten. */
#include "lib/buffer/block.h"

#include <fyke/buf.h>

#include <assert.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/param.h>

enum { MIN_CAPACITY = 256 - sizeof(fk_block), SECRET_ROOM = 1024, MAX_DIGITS = 20 };

static bool is_sole_owner(const fk_buf *buf)
{
    return buf->block && buf->block->refs == 1;
}

static void place_in(fk_buf *buf, fk_block *block, size_t len)
{
    if (len)
        memmove(block->data, buf->start, len);
    if (buf->block && buf->block != block)
        fk__block_release(buf->block);
    *buf = (fk_buf){ block->data, block->data + len, block->data + block->capacity, block, false };
}

/* Compact only after as many bytes were consumed as must move. Otherwise the cost is quadratic. */
static bool can_compact(const fk_buf *buf, size_t needed)
{
    return is_sole_owner(buf) && needed <= buf->block->capacity &&
           (size_t)(buf->start - buf->block->data) >= fk_buf_len(buf);
}

static fk_block *block_for(const fk_buf *buf, size_t needed)
{
    size_t doubled = 2 * fk_buf_len(buf);
    size_t least = MAX(doubled, MIN_CAPACITY);

    if (can_compact(buf, needed))
        return buf->block;
    if (buf->block && fk__block_is_secret(buf->block))
        return fk__block_new_secret(MAX(needed, least));
    return fk__block_new(MAX(needed, least));
}

char *fk_buf_grow(fk_buf *buf, size_t size)
{
    size_t len = fk_buf_len(buf);
    fk_block *block = buf->failed || size > SIZE_MAX - len ? NULL : block_for(buf, len + size);

    if (!block) {
        buf->failed = true;
        buf->limit = buf->end;
        return NULL;
    }
    place_in(buf, block, len);
    return buf->end;
}

void fk_buf_make_secret(fk_buf *buf)
{
    if (buf->block && fk__block_is_secret(buf->block))
        return;

    size_t len = fk_buf_len(buf);
    fk_block *block = buf->failed ? NULL : fk__block_new_secret(len + SECRET_ROOM);
    if (block) {
        place_in(buf, block, len);
    } else {
        buf->failed = true;
        buf->limit = buf->end;
    }
}

void fk_buf_put_decimal(fk_buf *buf, size_t number)
{
    char digits[MAX_DIGITS];
    size_t first = sizeof digits;

    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    fk_buf_put(buf, fk_view(digits + first, sizeof digits - first));
}

void fk_buf_vprintf(fk_buf *buf, const char *format, va_list args)
{
    va_list copy;

    va_copy(copy, args);
    int len = vsnprintf(NULL, 0, format, copy);
    va_end(copy);

    char *room = fk_buf_reserve(buf, len < 0 ? SIZE_MAX : (size_t)len + 1);
    if (!room)
        return;
    vsnprintf(room, (size_t)len + 1, format, args);
    fk_buf_commit(buf, (size_t)len);
}

void fk_buf_printf(fk_buf *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    fk_buf_vprintf(buf, format, args);
    va_end(args);
}

void fk_buf_consume(fk_buf *buf, size_t size)
{
    assert(size <= fk_buf_len(buf) && "consume no more than was written");
    if (size)
        buf->start += size;
}

void fk_buf_truncate(fk_buf *buf, size_t len)
{
    assert(len <= fk_buf_len(buf) && "truncate to no more than was written");
    buf->failed = false;
    if (!buf->block)
        return;
    buf->end = buf->start + len;
    buf->limit = is_sole_owner(buf) ? buf->block->data + buf->block->capacity : buf->end;
}

void fk_buf_clear(fk_buf *buf)
{
    if (buf->block)
        fk__block_release(buf->block);
    *buf = (fk_buf){ 0 };
}
