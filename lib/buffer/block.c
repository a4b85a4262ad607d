/*
 * Reference-counted blocks, which hold all buffers and fk_alloc()'s memory. During a turn they come
 * from the loop's pool, and otherwise from the heap. The pool is the fast path; the heap, the leak
 * detector and borrowed blocks share the slow one.
 *
 * Under a memory checker every block is on the heap, where the checker has its red zones, its
 * quarantine and the stacks for its reports. A block still reserves its place in the pool, so the
 * budget holds as usual, and its bytes can be copied there when they are exported.
 */
#include "lib/buffer/block.h"

#include "shm/poison.h"

#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

/* A view may pin a block up to this many times its own length. */
enum { MAX_PINNED_RATIO = 4 };

/* Under a memory checker, this is in front of each block. */
struct reservation {
    alignas(fk_block) fk__pool *pool; /* or NULL, if the block would be on the heap anyway */
    fk_block *place;
};

static const size_t MAX_CAPACITY = PTRDIFF_MAX - sizeof(fk_block) - sizeof(struct reservation);

bool fk__checking, fk__lending_copies;

/* It runs before the program's own constructors, which may allocate. */
__attribute__((constructor(101))) static void detect_checker(void)
{
    fk__checking = fk__under_asan() || fk__under_memcheck();
    fk__lending_copies = fk__checking && !FK__POISONING;
}

/* `fast_pool` is `pool`, but NULL while tracing or checking. One test then covers all slow cases.
 */
static _Thread_local struct {
    fk__pool *pool, *fast_pool;
    bool must_copy;
} allocator __attribute__((tls_model("initial-exec")));

fk__pool *fk__block_use_pool(fk__pool *pool)
{
    fk__pool *previous = allocator.pool;

    allocator.pool = pool;
    allocator.fast_pool = fk__tracing || fk__checking ? NULL : pool;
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
        free(block); // NOLINT(clang-analyzer-unix.Malloc): fk__checking never changes
}

static struct reservation *reservation_of(fk_block *block)
{
    return (struct reservation *)block - 1;
}

/* Whether the caller may use all of a block's capacity, or only as much as it asked for. */
enum extent { WHOLE_CAPACITY, AS_ASKED };

static fk_block *allocate_checked(fk__pool *pool, size_t size, enum extent extent)
{
    fk_block *place = pool ? allocate(pool, size) : NULL;
    if (pool && !place)
        return NULL;

    size_t capacity = place ? place->capacity : size - sizeof *place;
    struct reservation *reservation =
        malloc(sizeof *reservation + (extent == AS_ASKED ? size : sizeof *place + capacity));
    if (!reservation) {
        deallocate(pool, place);
        return NULL;
    }

    fk_block *block = (fk_block *)(reservation + 1);
    *reservation = (struct reservation){ pool, place };
    *block = (fk_block){ .capacity = capacity, .refs = 1 };
    return block;
}

static fk_block *allocate_any(fk__pool *pool, size_t size, enum extent extent)
{
    return fk__checking ? allocate_checked(pool, size, extent) : allocate(pool, size);
}

static void deallocate_any(fk__pool *pool, fk_block *block)
{
    if (fk__checking) {
        struct reservation *reservation = reservation_of(block);
        deallocate(reservation->pool, reservation->place);
        free(reservation); // NOLINT(clang-analyzer-unix.Malloc): fk__checking never changes
    } else {
        deallocate(pool, block);
    }
}

__attribute__((noinline)) static fk_block *allocate_slow(size_t size, enum extent extent,
                                                         const void *caller)
{
    fk_block *block = allocate_any(allocator.pool, size, extent);
    if (!block || !fk__tracing)
        return block;

    block->pool = NULL;
    block->trace = fk__trace_new(allocator.pool, size - sizeof *block, caller);
    if (block->trace)
        return block;
    deallocate_any(allocator.pool, block);
    return NULL;
}

static inline fk_block *new_block(size_t capacity, enum extent extent)
{
    if (capacity > MAX_CAPACITY)
        return NULL;

    size_t size = sizeof(fk_block) + capacity;
    return allocator.fast_pool ? allocate(allocator.fast_pool, size)
                               : allocate_slow(size, extent, __builtin_return_address(0));
}

fk_block *fk__block_new(size_t capacity)
{
    return new_block(capacity, WHOLE_CAPACITY);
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
    if (capacity > MAX_CAPACITY)
        return NULL;

    fk_block *block = allocate_any(NULL, sizeof *block + capacity, WHOLE_CAPACITY);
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
    deallocate_any(block->trace ? fk__trace_free(block->trace) : block->pool, block);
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

const char *fk__block_publish(fk_bytes bytes)
{
    fk_block *block = bytes.owner;
    if (!fk__checking || !block || block->trace == (fk__trace *)&borrowed_mark)
        return bytes.ptr;

    fk_block *place = reservation_of(block)->place;
    size_t offset = (uintptr_t)bytes.ptr - (uintptr_t)block->data;
    if (!place || offset >= block->capacity) /* then they may be in their place already */
        return bytes.ptr;
    return memcpy(place->data + offset, bytes.ptr, bytes.len);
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

    fk_block *copy = new_block(lent.len, AS_ASKED);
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
    fk_block *block = new_block(size, AS_ASKED);

    return block ? block->data : NULL;
}

void fk_free(void *memory)
{
    if (memory)
        fk__block_release(fk__block_of(memory));
}
