/*
 * Views of bytes, and the counted blocks of memory behind them.
 *
 * On a running loop, blocks come from its pool and count against its memory budget; anywhere else
 * they come from the heap. Counts are not atomic: a block stays on the thread that made it.
 */
#ifndef FYKE_BYTES_H
#define FYKE_BYTES_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_block fk_block;

/* A view, not NUL-terminated. `owner` is the block that holds the bytes, or NULL if none does. */
typedef struct {
    const char *ptr;
    size_t len;
    fk_block *owner;
} fk_bytes;

/* A view of a string literal; FK_LIT_INIT is the form for static initializers. */
#define FK_LIT_INIT(literal)                                                                       \
    {                                                                                              \
        "" literal, sizeof(literal) - 1, NULL                                                      \
    }
#define FK_LIT(literal) fk_view("" literal, sizeof(literal) - 1)

/* A view of memory that belongs to the caller. */
static inline fk_bytes fk_view(const void *ptr, size_t len)
{
    fk_bytes view = { (const char *)ptr, len, NULL };
    return view;
}

/* A view of a C string, without its NUL. */
static inline fk_bytes fk_text(const char *text)
{
    return fk_view(text, strlen(text));
}

/* The `len` bytes at `offset`, which must lie inside `bytes`. Nothing is copied or kept. */
static inline fk_bytes fk_slice(fk_bytes bytes, size_t offset, size_t len)
{
    assert(offset <= bytes.len && len <= bytes.len - offset && "a slice lies inside its bytes");
    fk_bytes slice = { offset ? bytes.ptr + offset : bytes.ptr, len, bytes.owner };
    return slice;
}

/* What follows the first `count` bytes, of which there must be that many. */
static inline fk_bytes fk_skip(fk_bytes bytes, size_t count)
{
    return fk_slice(bytes, count, bytes.len - count);
}

/* Whether the contents are the same. */
static inline bool fk_equal(fk_bytes a, fk_bytes b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

/* Whether `bytes` has the contents of `prefix` at its start. */
static inline bool fk_starts_with(fk_bytes bytes, fk_bytes prefix)
{
    return bytes.len >= prefix.len && fk_equal(fk_slice(bytes, 0, prefix.len), prefix);
}

/* Whether the contents are the same but for the case of ASCII letters, in any locale. */
bool fk_equal_nocase(fk_bytes a, fk_bytes b);

/*
 * Takes from `*rest` the bytes up to the first `separator`, and the separator too. Returns false if
 * there was none; `*part` is then all that was left.
 */
bool fk_split(fk_bytes *rest, char separator, fk_bytes *part);

/*
 * Makes lent bytes outlive the current call. Pair with fk_drop(). The block is shared, or the bytes
 * are copied if they have no owner or would pin a block much larger than themselves.
 * Returns 0, or -ENOMEM with *out empty and still safe to drop.
 */
int fk_keep(fk_bytes *out, fk_bytes lent);

/* Lets go of kept bytes, and leaves the view empty. */
void fk_drop(fk_bytes *kept);

/*
 * Memory for objects that live about as long as a request: like malloc() and free(), but from the
 * loop's pool. It is not zeroed. fk_alloc() returns NULL when the budget is spent, and
 * fk_free(NULL) does nothing.
 */
void *fk_alloc(size_t size);
void fk_free(void *memory);

/*
 * With FYKE_TRACE_LEAKS=1 in the environment, every block remembers where it was allocated, and
 * those left when their loop is freed or the process exits are logged. This logs the blocks that
 * are held now, but none twice, and returns how many are held: 0 if tracing is off. Any thread.
 */
size_t fk_leaks_report(void);

#ifdef __cplusplus
}
#endif

#endif
