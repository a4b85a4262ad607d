/* Reference-counted blocks, from the thread's pool or from the heap. */
#ifndef LIB_BUFFER_BLOCK_H
#define LIB_BUFFER_BLOCK_H

#include "lib/buffer/trace.h"
#include "shm/pool.h"

#include <fyke/bytes.h>

#include <stdalign.h>

struct fk_block {
    fk__pool *pool;   /* NULL for the heap, and for a block that is traced or checked */
    fk__trace *trace; /* NULL unless the leak detector is on */
    size_t capacity;
    size_t refs;
    alignas(16) char data[];
};

/* Whether AddressSanitizer or valgrind's memcheck runs this process. It never changes. */
extern bool fk__checking;

/*
 * Whether handlers are lent copies, which are freed when the call returns. A checker then reports
 * any later use, even of bytes that were on the stack or in a buffer that lives on. A sanitized
 * library needs no copies, since AddressSanitizer then watches its stack.
 */
extern bool fk__lending_copies;

/* Sets where this thread's new blocks come from, NULL being the heap, and returns the old value. */
fk__pool *fk__block_use_pool(fk__pool *pool);

/*
 * While sharing is off, fk_keep() on this thread always copies. It then never changes the count of
 * a block that another thread lent. Returns the old value.
 */
bool fk__block_allow_sharing(bool allowed);

/* A block of at least `capacity` bytes with one reference, or NULL. */
fk_block *fk__block_new(size_t capacity);

/* The same, but from the heap, and wiped when it is freed. */
fk_block *fk__block_new_secret(size_t capacity);
bool fk__block_is_secret(const fk_block *block);

void fk__block_release(fk_block *block);

/*
 * Makes a block that stands for `len` bytes of foreign memory, or returns NULL. Its `data` has
 * `state_size` bytes for the caller, which are passed to `release` when the last reference goes.
 */
fk_block *fk__block_borrow(size_t len, size_t state_size, void (*release)(void *state));

/* Whether holding these bytes by a reference is better than by a copy. */
bool fk__block_is_worth_sharing(fk_bytes bytes);

/*
 * Where other processes can read these bytes, if their block is from a pool. That is `bytes.ptr`,
 * except under a memory checker: then this copies them to the block's place in the arena.
 */
const char *fk__block_publish(fk_bytes bytes);

/* The block whose `data` this is. */
static inline fk_block *fk__block_of(void *data)
{
    return (fk_block *)((char *)data - offsetof(fk_block, data));
}

#endif
