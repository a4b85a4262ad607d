/* The inside of a pool, for pool.c, the checker and their tests. */
#ifndef SHM_LAYERS_H
#define SHM_LAYERS_H

#include "shm/pool.h"
#include "shm/size_class.h"
#include "shm/subpage.h"

enum {
    FK__MAX_CACHED = 128 << 10,
    FK__CACHED_CLASSES = 48,
    FK__CACHE_DEPTH = 256,
};

/* The cached blocks of one class, as a stack. Invariant: unused <= count <= capacity. */
typedef struct {
    unsigned count;
    unsigned unused; /* how many at the bottom have not been used since the last trim */
    unsigned capacity;
    unsigned size; /* of each block */
    void *blocks[FK__CACHE_DEPTH];
} fk__cache_bin;

/* Invariant: `bytes` is the size of all the blocks, and at most `limit`. */
typedef struct {
    size_t bytes;
    size_t limit;
    fk__cache_bin bins[FK__CACHED_CLASSES];
} fk__cache;

/* Each layer allocates from the one before it. */
struct fk__pool {
    fk__space space;
    fk__runs runs;
    fk__subpages subpages;
    size_t allocated; /* bytes that callers or the cache hold */
    fk__cache cache;
};

#endif
