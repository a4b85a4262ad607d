/* Counted blocks, and keeping the bytes in them. */
#include "lib/buffer/block.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

/* A view may pin a block up to this many times its own length. */
enum { MAX_PINNED_RATIO = 4 };

static _Thread_local fk__pool *thread_pool __attribute__((tls_model("initial-exec")));

fk__pool *fk__block_use_pool(fk__pool *pool)
{
    fk__pool *previous = thread_pool;

    thread_pool = pool;
    return previous;
}

fk_block *fk__block_new(size_t capacity)
{
    if (capacity > PTRDIFF_MAX - sizeof(fk_block))
        return NULL;

    size_t size = sizeof(fk_block) + capacity;
    fk_block *block = thread_pool ? fk__pool_alloc(thread_pool, &size) : malloc(size);
    if (block)
        *block = (fk_block){ .pool = thread_pool, .capacity = size - sizeof *block, .refs = 1 };
    return block;
}

void fk__block_release(fk_block *block)
{
    assert(block->refs > 0 && "drop only what you kept, and only once");
    if (--block->refs > 0)
        return;
    if (block->pool)
        fk__pool_free(block->pool, block, sizeof *block + block->capacity);
    else
        free(block);
}

bool fk__block_is_worth_sharing(fk_bytes bytes)
{
    return bytes.owner && bytes.len >= bytes.owner->capacity / MAX_PINNED_RATIO;
}

int fk_keep(fk_bytes *out, fk_bytes lent)
{
    *out = (fk_bytes){ .ptr = "" };
    if (lent.len == 0)
        return 0;
    if (fk__block_is_worth_sharing(lent)) {
        lent.owner->refs++;
        *out = lent;
        return 0;
    }

    fk_block *copy = fk__block_new(lent.len);
    if (!copy)
        return -ENOMEM;
    *out = (fk_bytes){ memcpy(copy->data, lent.ptr, lent.len), lent.len, copy };
    return 0;
}

void fk_drop(fk_bytes *kept)
{
    fk_block *owner = kept->owner;

    *kept = (fk_bytes){ 0 };
    if (owner)
        fk__block_release(owner);
}

void *fk_alloc(size_t size)
{
    fk_block *block = fk__block_new(size);

    return block ? block->data : NULL;
}

void fk_free(void *memory)
{
    if (memory)
        fk__block_release(fk__block_of(memory));
}
