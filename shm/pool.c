/* The pool: tries the cache, and otherwise picks the layer that serves a size. */
#include "shm/pool.h"

#include "shm/layers.h"
#include "shm/poison.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

/* Blocks above this size leave 1 / RESERVE_SHARE of the budget to the others. */
enum { MAX_IN_RESERVE = 128 << 10, RESERVE_SHARE = 8 };

static_assert((int)FK__MAX_CACHED <= MAX_IN_RESERVE, "a cache hit need not consider the reserve");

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
    fk__cache_init(&pool->cache, pool->space.budget * FK__CHUNK_SIZE);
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
    return howmany(pool->space.goal, RESERVE_SHARE) * FK__CHUNK_SIZE;
}

/* A big block may neither open a reserved chunk nor leave fewer bytes free than the reserve. */
static bool spares_reserve(const fk__pool *pool, size_t size)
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
    if (size > MAX_IN_RESERVE && !spares_reserve(pool, size))
        return NULL;
    if (size <= FK__CHUNK_SIZE)
        return fk__runs_alloc(&pool->runs, (unsigned)size / FK__PAGE_SIZE);
    return fk__space_take(&pool->space, size / FK__CHUNK_SIZE);
}

__attribute__((noinline)) static void release(void *owner, void *block, size_t size)
{
    fk__pool *pool = owner;
    pool->allocated -= size;
    if (size <= FK__MAX_SMALL)
        fk__subpages_free(&pool->subpages, block, size);
    else if (size <= FK__CHUNK_SIZE)
        fk__runs_free(&pool->runs, block, (unsigned)size / FK__PAGE_SIZE);
    else
        fk__space_give(&pool->space, block, size / FK__CHUNK_SIZE);
}

__attribute__((noinline)) static void *alloc_uncached(fk__pool *pool, size_t *size)
{
    if (*size > pool->space.budget * FK__CHUNK_SIZE)
        return NULL;
    size_t rounded = *size > FK__CHUNK_SIZE ? roundup(*size, (size_t)FK__CHUNK_SIZE)
                                            : fk__class_size(fk__class_of(*size));
    void *block = take(pool, rounded);
    if (!block) {
        fk__cache_flush(&pool->cache, release, pool);
        fk__subpages_trim(&pool->subpages);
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
    void *block;
    if (!fk__cache_take(&pool->cache, size, &block))
        return alloc_uncached(pool, size);
    FK__UNPOISON(block, *size);
    return block;
}

void fk__pool_free(fk__pool *pool, void *block, size_t size)
{
    assert(!FK__IS_POISONED(block) && "a block is freed once");
    FK__POISON(block, size);
    if (!fk__cache_put(&pool->cache, block, size))
        release(pool, block, size);
}

void fk__pool_trim(fk__pool *pool)
{
    fk__cache_trim(&pool->cache, release, pool);
    fk__subpages_trim(&pool->subpages);
    fk__space_trim(&pool->space);
}

void fk__pool_set_budget(fk__pool *pool, size_t budget)
{
    fk__space_set_goal(&pool->space, MAX(budget, FK__MIN_BUDGET) / FK__CHUNK_SIZE);
}

size_t fk__pool_in_use(const fk__pool *pool)
{
    return pool->allocated - pool->cache.bytes;
}

size_t fk__pool_spare(const fk__pool *pool)
{
    size_t ordinary = pool->space.goal * FK__CHUNK_SIZE - reserve_of(pool);
    return ordinary - MIN(ordinary, fk__pool_in_use(pool));
}

size_t fk__pool_budget(const fk__pool *pool)
{
    return pool->space.goal * FK__CHUNK_SIZE;
}

size_t fk__pool_committed(const fk__pool *pool)
{
    return pool->space.committed * FK__CHUNK_SIZE;
}
