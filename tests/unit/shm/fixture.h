/* What the tests of the pool share. */
#ifndef TESTS_UNIT_SHM_FIXTURE_H
#define TESTS_UNIT_SHM_FIXTURE_H

#include "shm/layers.h"
#include "tests/support/unit.h"

#include <sys/stat.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

typedef struct {
    char *start;
    size_t size;
} block;

static inline fk__pool *open_pool(size_t budget)
{
    int fd = -1;
    fk__pool *pool = NULL;
    assert_int_equal(fk__arena_create(budget, &fd), 0);
    assert_int_equal(fk__pool_open(&pool, fd), 0);
    return pool;
}

static inline void assert_sound(const fk__pool *pool)
{
    const char *broken = fk__pool_check(pool);
    if (broken)
        fail_msg("broken rule: %s", broken);
}

static inline void close_sound_pool(fk__pool *pool)
{
    assert_sound(pool);
    fk__pool_close(pool);
}

/* Gives a test a pool of the smallest budget as its state, and checks the pool afterwards. */
#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up_pool, tear_down_pool)

static inline int set_up_pool(void **state)
{
    *state = open_pool(FK__MIN_BUDGET);
    return 0;
}

static inline int tear_down_pool(void **state)
{
    close_sound_pool(*state);
    return 0;
}

/* `start` is NULL if the pool refuses. */
static inline block try_alloc(fk__pool *pool, size_t size)
{
    char *start = fk__pool_alloc(pool, &size);
    return (block){ start, size };
}

static inline block must_alloc(fk__pool *pool, size_t size)
{
    block got = try_alloc(pool, size);
    assert_non_null(got.start);
    return got;
}

static inline void give_back(fk__pool *pool, block held)
{
    fk__pool_free(pool, held.start, held.size);
}

/* Allocates blocks of one size, and keeps them, until the pool refuses. Returns how many. */
static inline size_t exhaust(fk__pool *pool, size_t size)
{
    size_t count = 0;
    while (try_alloc(pool, size).start)
        count++;
    return count;
}

/* NULL for a huge block. */
static inline fk__chunk *chunk_of(const fk__pool *pool, const char *address)
{
    return fk__space_entry_at(&pool->space, address)->chunk;
}

static inline void trim_times(fk__pool *pool, unsigned times)
{
    while (times--)
        fk__pool_trim(pool);
}

/* One trim finds a cached block, and the next evicts it and starts its chunk's idle time. */
static inline void trim_fully(fk__pool *pool)
{
    trim_times(pool, 1 + FK__IDLE_TRIMS);
}

/* The kernel's count of the body's memory. The header takes less than a chunk. */
static inline size_t backed_bytes(const fk__pool *pool)
{
    struct stat file;
    assert_int_equal(fstat(pool->space.arena.fd, &file), 0);
    return (size_t)file.st_blocks * 512 / FK__CHUNK_SIZE * FK__CHUNK_SIZE;
}

#endif
