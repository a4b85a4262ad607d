/* Freed blocks kept for the next request of their class, the warmest first. */
#ifndef SHM_CACHE_H
#define SHM_CACHE_H

#include "shm/size_class.h"

#include <stdbool.h>
#include <sys/param.h>

enum {
    FK__MAX_CACHED = 128 << 10,
    FK__CACHED_CLASSES = 48,
    FK__CACHE_DEPTH = 256,
};

/* A stack. Invariant: unused <= count <= capacity <= FK__CACHE_DEPTH. */
typedef struct {
    unsigned count;
    unsigned unused; /* how many at the bottom have lain there since the last trim */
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

/* Receives a block that leaves the cache. */
typedef void fk__evict_fn(void *owner, void *block, size_t size);

/* Sizes a zeroed cache for a pool of `budget` bytes. */
void fk__cache_init(fk__cache *cache, size_t budget);

/* Evicts the blocks that have not been used since the last trim. */
void fk__cache_trim(fk__cache *cache, fk__evict_fn *evict, void *owner);

/* Evicts every block. */
void fk__cache_flush(fk__cache *cache, fk__evict_fn *evict, void *owner);

/* Takes a block of at least *size bytes and stores its size, or returns false. */
static inline bool fk__cache_take(fk__cache *cache, size_t *size, void **block)
{
    if (*size > FK__MAX_CACHED)
        return false;
    fk__cache_bin *bin = &cache->bins[fk__class_of(*size)];
    if (bin->count == 0)
        return false;

    *block = bin->blocks[--bin->count];
    bin->unused = MIN(bin->count, bin->unused);
    cache->bytes -= bin->size;
    *size = bin->size;
    return true;
}

/* Keeps a block, or returns false. */
static inline bool fk__cache_put(fk__cache *cache, void *block, size_t size)
{
    if (size > FK__MAX_CACHED)
        return false;
    fk__cache_bin *bin = &cache->bins[fk__class_of(size)];
    if (bin->count == bin->capacity || cache->bytes + size > cache->limit)
        return false;

    bin->blocks[bin->count++] = block;
    cache->bytes += size;
    return true;
}

#endif
