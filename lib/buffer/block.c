/* Counted blocks, and keeping the bytes in them. */
#include "lib/buffer/block.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

/* A view may pin a block up to this many times its own length. */
enum { MAX_PINNED_RATIO = 4 };

/* While tracing, `direct` is NULL: the test for the heap then covers the leak detector too. */
static _Thread_local struct {
    fk__pool *pool, *direct;
    bool must_copy;
} source __attribute__((tls_model("initial-exec")));

fk__pool *fk__block_use_pool(fk__pool *pool)
{
    fk__pool *previous = source.pool;

    source.pool = pool;
    source.direct = fk__tracing ? NULL : pool;
    return previous;
}

bool fk__block_allow_sharing(bool allowed)
{
    bool previous = !source.must_copy;

    source.must_copy = !allowed;
    return previous;
}

static fk_block *take_from(fk__pool *pool, size_t size)
{
    fk_block *block = pool ? fk__pool_alloc(pool, &size) : malloc(size);

    if (block)
        *block = (fk_block){ .pool = pool, .capacity = size - sizeof *block, .refs = 1 };
    return block;
}

static void give_to(fk__pool *pool, fk_block *block)
{
    if (pool)
        fk__pool_free(pool, block, sizeof *block + block->capacity);
    else
        free(block);
}

__attribute__((noinline)) static fk_block *take_slowly(size_t size, const void *caller)
{
    fk_block *block = take_from(source.pool, size);
    if (!block || !fk__tracing)
        return block;

    block->pool = NULL;
    block->trace = fk__trace_new(source.pool, size - sizeof *block, caller);
    if (block->trace)
        return block;
    give_to(source.pool, block);
    return NULL;
}

fk_block *fk__block_new(size_t capacity)
{
    if (capacity > PTRDIFF_MAX - sizeof(fk_block))
        return NULL;

    size_t size = sizeof(fk_block) + capacity;
    return source.direct ? take_from(source.direct, size)
                         : take_slowly(size, __builtin_return_address(0));
}

/* What precedes a borrowed block, inside an ordinary one. */
struct loan {
    alignas(fk_block) void (*give_back)(void *state);
};

/* Its address is the `trace` of every borrowed block. */
static max_align_t borrowed;

fk_block *fk__block_borrow(size_t len, size_t state_size, void (*give_back)(void *state))
{
    struct loan *loan = fk_alloc(sizeof *loan + sizeof(fk_block) + state_size);
    if (!loan)
        return NULL;

    fk_block *block = (fk_block *)(loan + 1);
    loan->give_back = give_back;
    *block = (fk_block){ .trace = (fk__trace *)&borrowed, .capacity = len, .refs = 1 };
    return block;
}

__attribute__((noinline)) static void give_slowly(fk_block *block)
{
    if (block->trace == (fk__trace *)&borrowed) {
        struct loan *loan = (struct loan *)block - 1;
        loan->give_back(block->data);
        block = fk__block_of(loan);
    }
    give_to(block->trace ? fk__trace_free(block->trace) : block->pool, block);
}

void fk__block_release(fk_block *block)
{
    assert(block->refs > 0 && "drop only what you kept, and only once");
    if (--block->refs > 0)
        return;
    if (block->pool)
        give_to(block->pool, block);
    else
        give_slowly(block);
}

bool fk__block_is_worth_sharing(fk_bytes bytes)
{
    return bytes.owner && !source.must_copy &&
           bytes.len >= bytes.owner->capacity / MAX_PINNED_RATIO;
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
