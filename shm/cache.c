/* Sizing and emptying the cache; the header has its fast paths. */
#include "shm/cache.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_BYTES = 32 << 20 };

void fk__cache_init(fk__cache *cache, size_t budget)
{
    cache->limit = MIN(budget / 8, MAX_BYTES);
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++) {
        fk__cache_bin *bin = &cache->bins[i];
        bin->size = (unsigned)fk__class_size(i);
        /* A burst of one size must leave room for the others. */
        bin->capacity = (unsigned)MIN(cache->limit / 2 / bin->size, FK__CACHE_DEPTH);
    }
}

void fk__cache_trim(fk__cache *cache, fk__evict_fn *evict, void *owner)
{
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++) {
        fk__cache_bin *bin = &cache->bins[i];
        for (unsigned j = 0; j < bin->unused; j++)
            evict(owner, bin->blocks[j], bin->size);
        cache->bytes -= (size_t)bin->unused * bin->size;
        bin->count -= bin->unused;
        memmove(bin->blocks, bin->blocks + bin->unused, bin->count * sizeof *bin->blocks);
        bin->unused = bin->count;
    }
}

void fk__cache_flush(fk__cache *cache, fk__evict_fn *evict, void *owner)
{
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++)
        cache->bins[i].unused = cache->bins[i].count;
    fk__cache_trim(cache, evict, owner);
}
