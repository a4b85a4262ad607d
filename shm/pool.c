/*
 * The pool: Netty's pooled allocator, with a process where Netty has a thread.
 *
 * It has four layers. Each gets its memory from the one below:
 *
 *   cache     pool.c      a stack of freed blocks for each size class, up to 128 KiB
 *   subpages  subpage.c   runs cut into equal slots, for blocks up to 28 KiB
 *   runs      runs.c      runs of 8 KiB pages within a chunk, for blocks up to 4 MiB
 *   space     space.c     whole 4 MiB chunks of the arena, committed within the budget
 *
 * Nearly every call ends at the cache, so that path is short and the rest is kept out of line. A
 * block has no header: the caller passes its size back, and the size picks the layer.
 *
 * The blocks are in shared memory, but all bookkeeping is on the owner's heap. So there are no
 * locks, and a process that is killed in the middle of a call leaves nothing to repair.
 */
#include "shm/pool.h"

#include "shm/layers.h"
#include "shm/poison.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Blocks above this size leave 1 / RESERVE_SHARE of the budget to the others. */
enum { MAX_IN_RESERVE = 128 << 10, RESERVE_SHARE = 8 };

enum { MAX_CACHE_BYTES = 32 << 20 };

static_assert((int)FK__MAX_CACHED <= MAX_IN_RESERVE, "a cache hit need not consider the reserve");

static void init_cache(fk__cache *cache, size_t budget)
{
    cache->limit = MIN(budget / 8, MAX_CACHE_BYTES);
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++) {
        fk__cache_bin *bin = &cache->bins[i];
        bin->size = (unsigned)fk__class_size(i);
        /* A burst of one size must leave room for the others. */
        bin->capacity = (unsigned)MIN(cache->limit / 2 / bin->size, FK__CACHE_DEPTH);
    }
}

int fk__pool_open(fk__pool **out, int fd)
{
    fk__pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        close(fd);
        return -ENOMEM;
    }
    int err = fk__space_open(&pool->space, fd);
    if (err) {
        free(pool);
        return err;
    }
    pool->runs.space = &pool->space;
    pool->subpages.runs = &pool->runs;
    init_cache(&pool->cache, pool->space.budget * FK__CHUNK_SIZE);
    *out = pool;
    return 0;
}

void fk__pool_close(fk__pool *pool)
{
    fk__subpages_close(&pool->subpages);
    fk__runs_close(&pool->runs);
    fk__space_close(&pool->space);
    free(pool);
}

const fk__arena *fk__pool_arena(const fk__pool *pool)
{
    return &pool->space.arena;
}

static size_t reserve_of(const fk__pool *pool)
{
    return howmany(pool->space.target, RESERVE_SHARE) * FK__CHUNK_SIZE;
}

/* A big block must not use a reserved chunk, or leave fewer bytes free than the reserve. */
static bool leaves_reserve(const fk__pool *pool, size_t size)
{
    size_t reserve = reserve_of(pool);
    size_t untaken = (pool->space.budget - pool->space.taken) * FK__CHUNK_SIZE;
    if (size <= FK__CHUNK_SIZE && fk__runs_find(&pool->runs, (unsigned)size / FK__PAGE_SIZE))
        return size + reserve <= untaken + pool->runs.free_pages * FK__PAGE_SIZE;
    return size + reserve <= untaken;
}

static void *take(fk__pool *pool, size_t size)
{
    if (size <= FK__MAX_SMALL)
        return fk__subpages_alloc(&pool->subpages, size);
    if (size > MAX_IN_RESERVE && !leaves_reserve(pool, size))
        return NULL;
    if (size <= FK__CHUNK_SIZE)
        return fk__runs_alloc(&pool->runs, (unsigned)size / FK__PAGE_SIZE);
    return fk__space_take(&pool->space, size / FK__CHUNK_SIZE);
}

__attribute__((noinline)) static void release(fk__pool *pool, void *block, size_t size)
{
    pool->allocated -= size;
    if (size <= FK__MAX_SMALL)
        fk__subpages_free(&pool->subpages, block, size);
    else if (size <= FK__CHUNK_SIZE)
        fk__runs_free(&pool->runs, block, (unsigned)size / FK__PAGE_SIZE);
    else
        fk__space_release(&pool->space, block, size / FK__CHUNK_SIZE);
}

/* Evicts `all` cached blocks, or those not used since the last call, and frees empty subpages. */
static void evict(fk__pool *pool, bool all)
{
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++) {
        fk__cache_bin *bin = &pool->cache.bins[i];
        unsigned count = all ? bin->count : bin->unused;
        for (unsigned j = 0; j < count; j++)
            release(pool, bin->blocks[j], bin->size);
        pool->cache.bytes -= (size_t)count * bin->size;
        bin->count -= count;
        memmove(bin->blocks, bin->blocks + count, bin->count * sizeof *bin->blocks);
        bin->unused = bin->count;
    }
    fk__subpages_trim(&pool->subpages);
}

__attribute__((noinline)) static void *alloc_uncached(fk__pool *pool, size_t *size)
{
    if (*size > pool->space.budget * FK__CHUNK_SIZE)
        return NULL;
    size_t rounded = *size > FK__CHUNK_SIZE ? roundup(*size, (size_t)FK__CHUNK_SIZE)
                                            : fk__class_size(fk__class_of(*size));
    void *block = take(pool, rounded);
    if (!block) {
        evict(pool, true);
        block = take(pool, rounded);
    }
    if (!block)
        return NULL;

    FK__UNPOISON(block, rounded);
    pool->allocated += rounded;
    *size = rounded;
    return block;
}

void *fk__pool_alloc(fk__pool *pool, size_t *size)
{
    if (*size > FK__MAX_CACHED)
        return alloc_uncached(pool, size);
    fk__cache_bin *bin = &pool->cache.bins[fk__class_of(*size)];
    if (bin->count == 0)
        return alloc_uncached(pool, size);

    void *block = bin->blocks[--bin->count];
    bin->unused = MIN(bin->count, bin->unused);
    pool->cache.bytes -= bin->size;
    *size = bin->size;
    FK__UNPOISON(block, *size);
    return block;
}

void fk__pool_free(fk__pool *pool, void *block, size_t size)
{
    assert(!FK__IS_POISONED(block) && "a block is freed once");
    FK__POISON(block, size);
    if (size <= FK__MAX_CACHED) {
        fk__cache_bin *bin = &pool->cache.bins[fk__class_of(size)];
        if (bin->count != bin->capacity && pool->cache.bytes + size <= pool->cache.limit) {
            bin->blocks[bin->count++] = block;
            pool->cache.bytes += size;
            return;
        }
    }
    release(pool, block, size);
}

void fk__pool_trim(fk__pool *pool)
{
    evict(pool, false);
    fk__space_trim(&pool->space);
}

void fk__pool_set_budget(fk__pool *pool, size_t budget)
{
    fk__space_set_target(&pool->space, MAX(budget, FK__MIN_BUDGET) / FK__CHUNK_SIZE);
}

size_t fk__pool_in_use(const fk__pool *pool)
{
    return pool->allocated - pool->cache.bytes;
}

size_t fk__pool_spare(const fk__pool *pool)
{
    size_t ordinary = pool->space.target * FK__CHUNK_SIZE - reserve_of(pool);
    return ordinary - MIN(ordinary, fk__pool_in_use(pool));
}

size_t fk__pool_budget(const fk__pool *pool)
{
    return pool->space.target * FK__CHUNK_SIZE;
}

size_t fk__pool_committed(const fk__pool *pool)
{
    return pool->space.committed * FK__CHUNK_SIZE;
}

static uint8_t draw_tile(const fk__space_entry *entries, size_t count)
{
    size_t usage = 0;
    bool committed = false;
    for (const fk__space_entry *entry = entries; entry < entries + count; entry++) {
        committed |= entry->state != FK__HOLE;
        if (entry->state == FK__TAKEN)
            usage += entry->chunk ? fk__chunk_usage(entry->chunk) : 100;
    }
    return (uint8_t)(committed ? howmany(usage, count) : FK__UNCOMMITTED);
}

void fk__chunk_map_draw(fk__chunk_map *map, const fk__pool *pool)
{
    const fk__space_entry *entries = pool->space.entries;
    size_t len = pool->space.len;
    while (len > 0 && entries[len - 1].state == FK__HOLE)
        len--;

    size_t span = MAX(1, howmany(len, FK__MAP_TILES));
    for (size_t first = 0; first < len; first += span)
        map->tiles[first / span] = draw_tile(entries + first, MIN(span, len - first));
    map->chunks_per_tile = (uint32_t)span;
    map->count = (uint32_t)howmany(len, span);
}
