/*
 * Reference-counted blocks, which hold all buffers and fk_alloc()'s memory. During a turn they come
 * from the loop's pool, and otherwise from the heap. The pool is the fast path; the heap, the leak
 * detector and borrowed blocks share the slow one.
 */
#include "lib/buffer/block.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

/* A view may pin a block up to this many times its own length. */
enum { MAX_PINNED_RATIO = 4 };

/* `fast_pool` is `pool`, but NULL while tracing. One test then covers the heap and the detector. */
static _Thread_local struct {
    fk__pool *pool, *fast_pool;
    bool must_copy;
} allocator __attribute__((tls_model("initial-exec")));

fk__pool *fk__block_use_pool(fk__pool *pool)
{
    fk__pool *previous = allocator.pool;

    allocator.pool = pool;
    allocator.fast_pool = fk__tracing ? NULL : pool;
    return previous;
}

bool fk__block_allow_sharing(bool allowed)
{
    bool previous = !allocator.must_copy;

    allocator.must_copy = !allowed;
    return previous;
}

static fk_block *allocate(fk__pool *pool, size_t size)
{
    fk_block *block = pool ? fk__pool_alloc(pool, &size) : malloc(size);

    if (block)
        *block = (fk_block){ .pool = pool, .capacity = size - sizeof *block, .refs = 1 };
    return block;
}

static void deallocate(fk__pool *pool, fk_block *block)
{
    if (pool)
        fk__pool_free(pool, block, sizeof *block + block->capacity);
    else
        free(block);
}

__attribute__((noinline)) static fk_block *allocate_slow(size_t size, const void *caller)
{
    fk_block *block = allocate(allocator.pool, size);
    if (!block || !fk__tracing)
        return block;

    block->pool = NULL;
    block->trace = fk__trace_new(allocator.pool, size - sizeof *block, caller);
    if (block->trace)
        return block;
    deallocate(allocator.pool, block);
    return NULL;
}

fk_block *fk__block_new(size_t capacity)
{
    if (capacity > PTRDIFF_MAX - sizeof(fk_block))
        return NULL;

    size_t size = sizeof(fk_block) + capacity;
    return allocator.fast_pool ? allocate(allocator.fast_pool, size)
                               : allocate_slow(size, __builtin_return_address(0));
}

/* A borrowed block lies inside an ordinary one, after this header. */
struct borrowed_header {
    alignas(fk_block) void (*release)(void *state);
};

/* Its address is the `trace` of every borrowed block. */
static max_align_t borrowed_mark;

fk_block *fk__block_borrow(size_t len, size_t state_size, void (*release)(void *state))
{
    struct borrowed_header *header = fk_alloc(sizeof *header + sizeof(fk_block) + state_size);
    if (!header)
        return NULL;

    fk_block *block = (fk_block *)(header + 1);
    header->release = release;
    *block = (fk_block){ .trace = (fk__trace *)&borrowed_mark, .capacity = len, .refs = 1 };
    return block;
}

/* Its address is the `trace` of every secret block. */
static max_align_t secret_mark;

fk_block *fk__block_new_secret(size_t capacity)
{
    fk_block *block =
        capacity > PTRDIFF_MAX - sizeof *block ? NULL : allocate(NULL, sizeof *block + capacity);

    if (block)
        block->trace = (fk__trace *)&secret_mark;
    return block;
}

bool fk__block_is_secret(const fk_block *block)
{
    return block->trace == (fk__trace *)&secret_mark;
}

__attribute__((noinline)) static void deallocate_slow(fk_block *block)
{
    if (fk__block_is_secret(block)) {
        explicit_bzero(block->data, block->capacity);
        block->trace = NULL;
    }
    if (block->trace == (fk__trace *)&borrowed_mark) {
        struct borrowed_header *header = (struct borrowed_header *)block - 1;
        header->release(block->data);
        block = fk__block_of(header);
    }
    deallocate(block->trace ? fk__trace_free(block->trace) : block->pool, block);
}

void fk__block_release(fk_block *block)
{
    assert(block->refs > 0 && "drop only what you kept, and only once");
    if (--block->refs > 0)
        return;
    if (block->pool)
        deallocate(block->pool, block);
    else
        deallocate_slow(block);
}

bool fk__block_is_worth_sharing(fk_bytes bytes)
{
    return bytes.owner && !allocator.must_copy &&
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
